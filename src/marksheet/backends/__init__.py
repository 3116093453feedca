"""lm-eval models: ours, and the stock one.

`spec` and `devices` are light enough for planning. `scorer` loads a model.
"""

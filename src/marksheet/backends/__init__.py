"""Models to score: our lm-eval model, the stock ones, and endpoints.

`spec`, `kinds` and `devices` are light enough for planning. `scorer` loads a model.
"""

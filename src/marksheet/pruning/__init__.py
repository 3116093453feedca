"""Depth pruning with no retraining. docs/compression.md describes the methods.

Read in this order: `amount`, `architectures`, `activations`, `selection`, `stand_in`,
`checkpoint`, `prune`.
"""

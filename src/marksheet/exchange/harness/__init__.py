"""Reads the output folder of lm-eval, the evaluation harness, without importing it."""

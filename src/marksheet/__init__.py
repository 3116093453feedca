"""Nightly evaluation of language models."""

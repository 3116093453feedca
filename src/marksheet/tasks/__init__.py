"""Benchmarks: which items are asked, in which words, and how the answers are graded."""

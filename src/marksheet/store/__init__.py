"""The archive, which is the truth, and the DuckDB file, which is made from it."""

"""One module a dataset, each with its `DATASET`. `catalog` lists them."""

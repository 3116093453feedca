"""A model's files: where they are, what they hash to, and pruned copies of them."""

"""Writing a corrected copy of a dataset in its own format."""

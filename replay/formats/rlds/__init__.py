"""The reader for RLDS datasets."""

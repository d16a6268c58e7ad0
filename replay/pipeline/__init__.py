"""A run over many episodes: shared out among processes or machines, and kept as it goes."""

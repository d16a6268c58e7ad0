"""The steps from a stored dataset to a report, and running them over many episodes."""

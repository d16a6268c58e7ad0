"""Fits from stored values to the values that the rest of the log implies, on arrays alone."""

"""Checks that logged frames are upright, in RGB order, and in sync with the logged states."""

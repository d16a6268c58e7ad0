"""The gymnasium interface."""

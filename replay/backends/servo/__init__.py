"""Replaying joint targets on any robot that an environment describes."""

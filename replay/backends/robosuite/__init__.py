"""Replaying robosuite recordings: its scenes, its controllers and what its files leave out."""

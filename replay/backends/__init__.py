"""Stepping MuJoCo with an episode's actions."""

"""Containers: named columns, an episode at a time. No physics."""

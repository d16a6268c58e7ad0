"""The `replay` command."""

from replay.cli.commands import app, main

__all__ = ["app", "main"]

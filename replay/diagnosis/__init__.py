"""Finding the convention under which the actions do explain the log. See docs/diagnose.md."""

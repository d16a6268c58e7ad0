"""The search for a convention under which the actions explain the log. See docs/diagnose.md."""

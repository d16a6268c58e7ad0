"""The `replay demo` command, and the sample recordings that it makes."""

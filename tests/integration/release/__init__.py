"""Holds what release 0.1.0 (commit c98af52) offers. Additions pass; removals and changes fail.

These tests use only the command, `replay.__all__` and `replay.testing`. The stored files stand for
those that users keep, so they are never edited or regenerated:

- `surface.json` lists the release's flags, signatures and names.
- `reports/`, `conventions/written-by-*.toml` and `envs/fitted/` were written by the release.
- `recordings/` were stepped by the release's `make_env`, each in the environment of its name.
- The other conventions and environments use every key of version 1.
"""

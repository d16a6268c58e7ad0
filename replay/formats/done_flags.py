"""Keeping an episode's done flag when a correction drops its last rows."""

from typing import Any

from numpy.typing import NDArray

DONE_FLAGS = ("done", "dones", "next.done")


def move_done_flag(flags: NDArray[Any], stop: int) -> NDArray[Any]:
    """Return a copy of `flags` with the last row's flag on the last kept row, `stop - 1`."""
    flags = flags.copy()
    flags[stop - 1] = flags[-1]
    return flags

"""The flag that ends an episode has to outlive the rows that a correction leaves out."""

from typing import Any

from numpy.typing import NDArray

DONE_FLAGS = ("done", "dones", "next.done")


def still_ending(flags: NDArray[Any], stop: int) -> NDArray[Any]:
    """With the last row's flag on the row before `stop`."""
    flags = flags.copy()
    flags[stop - 1] = flags[-1]
    return flags

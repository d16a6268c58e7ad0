"""Evidence that an episode is mismatched."""

from typing import NamedTuple


class Finding(NamedTuple):
    step: int  # the first row that shows it
    reason: str

"""A few episodes of a dataset, from which a backend decides something once for all of them."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Decision = TypeVar("Decision")


class EpisodeSample:
    """Reads its episodes only when a decision needs them, and remembers each decision.

    The episodes do not depend on which ones the user selected, so no verdict does.
    """

    def __init__(self, read: Callable[[], Iterator[Any]] | None = None) -> None:
        self._read = read
        self._decisions: dict[Callable[..., Any], Any] = {}

    def __call__(self, decide: Callable[[Iterator[Any]], Decision]) -> Decision:
        """Return what `decide` makes of the episodes. It may stop reading them early."""
        if decide not in self._decisions:
            self._decisions[decide] = decide(self._read() if self._read else iter(()))
        decision: Decision = self._decisions[decide]
        return decision

"""Finding episodes that have the same actions as an earlier one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from replay.core.findings import ValueWarning, WarningKind
from replay.report.model import EpisodeResult


class WithDuplicateWarnings(Sequence[EpisodeResult]):
    """Results that stay where they are, such as on disk. It keeps one number for each."""

    def __init__(self, results: Sequence[EpisodeResult]) -> None:
        digests = (int((result.actions_digest or "0")[:16], 16) for result in results)
        keys = np.fromiter(digests, np.uint64, len(results))
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        self._results, self._originals = (
            results,
            np.where(keys, firsts[groups], np.arange(len(keys))),
        )

    def __len__(self) -> int:
        return len(self._results)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        result, original = self._results[index], int(self._originals[index])
        if original == range(len(self))[index]:
            return result
        details = f"it has the same actions as {self._results[original].id}"
        warnings = [*result.warnings, str(ValueWarning(WarningKind.DUPLICATE, details))]
        return result.model_copy(update={"warnings": warnings})

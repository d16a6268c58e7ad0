"""The check of action chunks against the rows that follow them."""

from collections.abc import Iterator

import numpy as np

from replay.core.arrays import Floats
from replay.core.episode import ActionChunks
from replay.core.findings import Finding, FindingKind

_LONGEST_STRIDE = 8  # the rows between two actions of a chunk
_SAME_WITHIN = 1e-5  # of the largest value


def check_chunks(chunks: ActionChunks) -> Iterator[Finding]:
    """Find an action in a chunk that is not the one which a later row begins with.

    What a chunk holds for the time after the episode is padding, and is not judged.
    """
    limit, closest = _SAME_WITHIN * np.abs(chunks.values).max(initial=0), None
    for stride in range(1, max(min(_LONGEST_STRIDE, len(chunks.values) // 4), 1) + 1):
        errors = _errors(chunks, stride)
        if not (errors > limit).any():
            return
        if closest is None or np.mean(errors > limit) < np.mean(closest[1] > limit) / 2:
            closest = stride, errors
    assert closest is not None
    stride, errors = closest
    row, index = np.argwhere(errors > limit)[0]
    yield Finding(
        FindingKind.CONTRADICTION,
        int(row),
        f"The actions contradict themselves: in '{chunks.name}', action {index + 1} of row {row}'s "
        f"chunk is {errors[row, index]:.3g} from action {index} of row {row + stride}'s, and "
        f"{(errors > limit).any(axis=1).sum()} of {len(chunks.values)} chunks disagree so.",
    )


def _errors(chunks: ActionChunks, stride: int) -> Floats:
    """Compare each chunk, but for its first action, with the chunk that starts one action later."""
    differences = chunks.values[:-stride, 1:] - chunks.values[stride:, :-1]
    if chunks.are_deltas:
        differences -= differences[:, :1]
    rows, length = len(chunks.values), chunks.values.shape[1]
    due_rows = np.arange(len(differences))[:, None] + stride * np.arange(1, length)
    return np.where(due_rows < rows, np.abs(differences).max(axis=2, initial=0), 0)

"""Rows that are out of order, as when files are sorted by the text of their numbers."""

from collections.abc import Iterator

import numpy as np

from replay.conventions.columns import is_numeric
from replay.conventions.corrections import SortRows
from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.core.findings import FindingKind
from replay.diagnosis.explanation import Fault
from replay.diagnosis.hypotheses.base import CONVERT_AGAIN, Hypothesis
from replay.diagnosis.search_episode import SearchEpisode

_SHORTER, _SHUFFLED = 0.6, 0.7  # of a path's length
_JUMP_FACTOR, _REJOINING_SHARE, _MOST_JUMPS = 3.0, 0.5, 100


class RowOrder(Hypothesis):
    kind = "row_order"

    def from_replay(self, episode: SearchEpisode) -> Iterator[Fault]:
        record, path = episode.record, _path(episode.decoded)
        stored_rows = np.argsort(sorted(range(len(path)), key=str))
        if _length(path[stored_rows]) < _SHORTER * _length(path):
            by, description = None, "in the order of their numbers as text: 0, 1, 10, 100, 101"
        elif _clock_goes_back(episode.decoded):
            by, description = (
                f"{episode.convention.columns.states}[0:1]",
                "not in their clock's order",
            )
        else:
            return
        names = [
            name
            for name in record.columns
            if is_numeric(record, name) and len(record.columns[name]) == len(path)
            if np.isfinite(record.columns[name]).all() and record.columns[name].size
        ]
        images = (
            ". The images cannot be corrected, and may be so too" if record.image_loaders else ""
        )
        correction = SortRows(columns=tuple(names), by=by)
        yield Fault(
            self.kind,
            "",
            f"The rows are {description}{images}",
            "when they are sorted",
            (correction,),
        )

    def loss(self, episode: SearchEpisode) -> Fault | None:
        errors, path = episode.decoded.consistency_errors, _path(episode.decoded)
        has_jumps = any(finding.kind is FindingKind.DISCONTINUITY for finding in errors)
        if is_shuffled(path) or (has_jumps and jumps_rejoin(path)):
            description = f"The rows of {episode.decoded.id} are out of order"
            return Fault(self.kind, "", description, remedy=CONVERT_AGAIN)
        return None


def is_shuffled(path: Floats) -> bool:
    """Return whether a row is hardly nearer to the next than to one that is far away."""
    return _length(path) > _SHUFFLED * _length(np.random.default_rng(0).permutation(path)) > 0


def jumps_rejoin(path: Floats) -> bool:
    """Return whether jumps land where others took off. After a gap, the motion just goes on."""
    lengths = np.linalg.norm(np.diff(path, axis=0), axis=1)
    steps = np.flatnonzero(lengths > _JUMP_FACTOR * np.quantile(lengths, 0.75))[:_MOST_JUMPS]
    apart = np.linalg.norm(path[steps + 1, None] - path[None, steps], axis=2)
    apart[np.abs(np.subtract.outer(steps + 1, steps)) <= 1] = np.inf
    rejoins = apart.min(axis=1, initial=np.inf) < lengths[steps] / 2
    return bool(len(steps) > 1 and rejoins.mean() > _REJOINING_SHARE)


def _path(episode: Episode) -> Floats:
    """Return the logged motion: of the arms, or else of the stored states' first joints."""
    paths = [np.nan_to_num(path.signal.values) for path in episode.model_free.paths]
    if episode.states is not None:
        return episode.states[:, 1:8]
    return np.hstack(paths) if paths else episode.actions


def _length(path: Floats) -> float:
    return float(np.linalg.norm(np.diff(path, axis=0), axis=1).sum())


def _clock_goes_back(episode: Episode) -> bool:
    """Return whether the times are out of order. Two joined episodes would repeat them."""
    if episode.states is None:
        return False
    times_s = episode.states[:, 0]
    return bool((np.diff(times_s) < 0).any()) and len(np.unique(times_s)) == len(times_s)

"""An episode as the search sees it, and the rows that it may use. The rest are the proof's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from replay.backends.log import Log
from replay.backends.registry import make_log
from replay.conventions.columns import as_table
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.schema import Convention
from replay.core import quaternions
from replay.core.arrays import Flags, Floats
from replay.core.episode import Episode
from replay.diagnosis.explanation import Explanation
from replay.diagnosis.matching.problem import Cell
from replay.diagnosis.trials import Case, TrialCache
from replay.formats.base import Record
from replay.pipeline.load import Loader

WINDOW_ROWS = 5
_UNWANTED = 0.02
_OPEN_SHARE = 0.55
_MOST_OPEN_ROWS = 200


@dataclass(frozen=True, eq=False)
class SearchEpisode:
    bench: TrialCache
    case: Case  # under the best explanation so far. Its errors show which rows to look at.
    corrected_by: Explanation

    def after(self, explanation: Explanation) -> "SearchEpisode":
        if not explanation.faults:
            return self
        return SearchEpisode(self.bench, self.case, self.corrected_by + explanation)

    @cached_property
    def _loader(self) -> Loader:
        return self.bench.loader_for(self.corrected_by)

    @cached_property
    def sheet(self) -> CorrectedRecord:
        entry = self.case.entry
        return self._loader.correct(entry, entry.source.read(entry.index))

    @cached_property
    def record(self) -> Record:
        return self.sheet.record()

    @cached_property
    def episode(self) -> Episode[Any]:
        return self._loader.decode(self.case.entry, self.record)

    @property
    def convention(self) -> Convention:
        return self._loader.resolve(self.case.entry, self.record).convention

    @cached_property
    def log(self) -> Log:
        return make_log(self.episode)

    @property
    def rows(self) -> int:
        episode = self.episode
        return len(episode.signals[0].values if episode.states is None else episode.states)

    def stored(self, cells: Sequence[Cell]) -> Floats:
        tables = {
            column: as_table(self.record, column) for column in {column for column, _ in cells}
        }
        rows = min(map(len, tables.values()))
        return np.column_stack([tables[column][:rows, place] for column, place in cells])

    @cached_property
    def is_open(self) -> Flags:
        """By row. The first is, since much is known about how episodes start."""
        return windows([self], _MOST_OPEN_ROWS)[0] | (np.arange(self.rows) == 0)

    @cached_property
    def signs(self) -> dict[object, Floats]:
        """By row, each high where something may be learnt: a miss, an odd action, a motion."""
        assessment, actions = self.case.assessment, self.episode.actions
        errors = assessment.one_step.errors if assessment and assessment.one_step else {}
        misses = {c: own[1:] for c, own in errors.items() if c.kind.startswith("eef")}
        odd = np.abs(actions - np.median(actions, axis=0)).T
        paths = dict(enumerate(self._paths()))
        signs: dict[object, Floats] = {("error", key): own for key, own in misses.items()}
        signs |= {("action", place): own for place, own in enumerate(odd)}
        signs |= {
            ("acceleration", key): np.abs(np.diff(own, prepend=0)) for key, own in paths.items()
        }
        signs |= {("error again", key): own for key, own in misses.items()}
        signs |= {("speed", key): np.abs(own) for key, own in paths.items()}
        return {key: np.pad(own, (0, self.rows))[: self.rows] for key, own in signs.items()}

    def _paths(self) -> Iterator[Floats]:
        """By step, how far each thing moves."""
        if self.episode.states is None:
            moving = [s for s in self.episode.signals if s.quantity.kind != "rotation"]
            for values in {signal.quantity: signal.values for signal in reversed(moving)}.values():
                yield np.linalg.norm(np.diff(values, axis=0), axis=1)
            return
        for channel, values in self.log.measurements.items():
            if channel.kind == "eef_rotation_deg":
                yield from quaternions.turn_between_rad(values[:-1], values[1:]).T
            elif channel.kind in ("eef_position_mm", "gripper_mm"):
                yield from np.diff(values[:, : 3 if "eef" in channel.kind else 1], axis=0).T


def windows(
    specimens: Sequence[SearchEpisode], count: int, wanted: Sequence[Flags] = ()
) -> list[Flags]:
    """Up to `count` rows in all, in short windows, at the peaks of each sign in turn."""
    ends = np.cumsum([specimen.rows for specimen in specimens])
    weights = np.where(np.concatenate(wanted), 1, _UNWANTED) if wanted else 1
    signs = [
        np.nan_to_num(np.concatenate([own.signs.get(key, np.zeros(own.rows)) for own in specimens]))
        for key in specimens[0].signs
    ]
    is_chosen = np.zeros(ends[-1], bool)
    for sign in cycle(
        [sign * weights + 1e-12 for sign in signs if sign.any()] or [np.ones(ends[-1])]
    ):
        if is_chosen.sum() >= min(count, _OPEN_SHARE * ends[-1]):
            break
        first = max(int(np.where(is_chosen, 0, sign).argmax()) - WINDOW_ROWS // 2, 0)
        is_chosen[first : first + WINDOW_ROWS] = True
    return np.split(is_chosen, ends[:-1])

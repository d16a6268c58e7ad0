"""An episode as the search sees it, and the rows that it may look at. The others are the proof's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from replay import quaternions
from replay.arrays import Flags, Floats
from replay.compare.channels import Errors
from replay.conventions.columns import as_table
from replay.conventions.schema import Convention
from replay.diagnosis.bench import Bench, Case
from replay.diagnosis.explanation import Explanation
from replay.diagnosis.matching.view import Cell
from replay.episode import Episode
from replay.readers.base import Record
from replay.sim.families import make_log
from replay.sim.log import Log

WINDOW_ROWS = 6
_OPEN_SHARE = 0.5
_MOST_OPEN_ROWS = 200


@dataclass(frozen=True, eq=False)
class Specimen:
    bench: Bench
    case: Case  # under the best explanation so far, whose errors say where to look
    corrected_by: Explanation

    def after(self, explanation: Explanation) -> "Specimen":
        if not explanation.faults:
            return self
        return Specimen(self.bench, self.case, self.corrected_by + explanation)

    @property
    def first_row(self) -> int:
        """Among the stored ones."""
        entry = self.case.entry
        reading = self.bench.reading_for(self.corrected_by)
        return reading.sheet(entry, entry.source.read(entry.index)).lost_first

    @cached_property
    def record(self) -> Record:
        return self.bench.record(self.case.entry, self.corrected_by)

    @cached_property
    def episode(self) -> Episode[Any]:
        return self.bench.reading_for(self.corrected_by).decode(self.case.entry, self.record)

    @property
    def convention(self) -> Convention:
        reading = self.bench.reading_for(self.corrected_by)
        return reading.resolved(self.case.entry.source, self.record).convention

    def rotation_misfit_rad(self) -> float:
        """How far the logged rotations are from those of the states or the joints."""
        log = self.log
        pairs = [(own.logged, own.implied) for own in log.duplicates if own.kind == "rotation"]
        implied = log.measure(getattr(log, "by_joints", log.states))
        pairs += [
            (log.measurements[c], implied[c]) for c in implied if c.kind == "eef_rotation_deg"
        ]
        return sum(float(np.nanmean(quaternions.angle_between_rad(*pair))) for pair in pairs)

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
        """By row."""
        return self.windows(min(int(_OPEN_SHARE * self.rows), _MOST_OPEN_ROWS))

    def windows(self, count: int, is_wanted: Flags | bool = True) -> Flags:
        """About `count` rows in short windows: where the replay misses, and where most happens."""
        assessment = self.case.assessment
        errors = assessment.steps.errors if assessment and assessment.steps else {}
        signs = [*_misses(errors, self.rows), *self._events()]
        signs = [np.nan_to_num(sign) * np.where(is_wanted, 1, 1e-3) + 1e-12 for sign in signs]
        is_chosen = np.zeros(self.rows, bool)
        for sign in cycle(signs):
            if is_chosen.sum() >= min(max(count, 1), self.rows):
                break
            first = max(int((sign * ~is_chosen).argmax()) - WINDOW_ROWS // 2, 0)
            is_chosen[first : first + WINDOW_ROWS] = True
        return is_chosen

    def _events(self) -> Iterator[Floats]:
        """By row, for each thing that can move: how fast it does, and how suddenly."""
        if self.episode.states is None:
            moving = [s for s in self.episode.signals if s.quantity.kind != "rotation"]
            firsts = {signal.quantity: signal.values for signal in reversed(moving)}
            paths = [np.linalg.norm(np.diff(values, axis=0), axis=1) for values in firsts.values()]
        else:
            paths = []
            for channel, values in self.log.measurements.items():
                if channel.kind == "eef_rotation_deg":
                    paths += list(quaternions.turn_between_rad(values[:-1], values[1:]).T)
                elif channel.kind in ("eef_position_mm", "gripper_mm"):
                    paths += list(np.diff(values[:, :3], axis=0).T)
        paths = [path for path in paths if path.any()] or [np.zeros(self.rows - 1)]
        for path in paths:
            yield np.abs(np.diff(path, prepend=0, append=path[-1]))
        for path in paths:
            yield np.abs(np.r_[path, 0])


def _misses(errors: Errors, rows: int) -> Iterator[Floats]:
    """By the row of the action."""
    for channel, own in errors.items():
        if channel.kind.startswith(("eef", "gripper")):
            yield np.pad(own[1:], (0, rows))[:rows]

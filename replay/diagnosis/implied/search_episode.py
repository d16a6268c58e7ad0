"""An episode as the search sees it, and the rows that it may use. The rest are held out."""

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
from replay.diagnosis.trials import Trial, TrialCache
from replay.formats.base import Record
from replay.pipeline.load import Loader

WINDOW_ROWS = 5
_UNWANTED_WEIGHT = 0.02
_SEARCHED_SHARE = 0.55
_MOST_SEARCHED_ROWS = 200


@dataclass(frozen=True, eq=False)
class SearchEpisode:
    """An episode with some corrections applied. Each stage of loading runs on first use."""

    cache: TrialCache
    trial: Trial  # under the best explanation so far. Its errors show which rows to look at.
    corrected_by: Explanation

    def after(self, explanation: Explanation) -> "SearchEpisode":
        """Return the same episode with further corrections."""
        if not explanation.faults:
            return self
        return SearchEpisode(self.cache, self.trial, self.corrected_by + explanation)

    @cached_property
    def _loader(self) -> Loader:
        return self.cache.loader_for(self.corrected_by)

    @cached_property
    def corrected_record(self) -> CorrectedRecord:
        entry = self.trial.entry
        return self._loader.correct(entry, entry.source.read(entry.index))

    @cached_property
    def record(self) -> Record:
        return self.corrected_record.record()

    @cached_property
    def decoded(self) -> Episode[Any]:
        return self._loader.decode(self.trial.entry, self.record)

    @property
    def convention(self) -> Convention:
        return self._loader.resolve(self.trial.entry, self.record).convention

    @cached_property
    def log(self) -> Log:
        return make_log(self.decoded)

    @property
    def rows(self) -> int:
        decoded = self.decoded
        return len(decoded.signals[0].values if decoded.states is None else decoded.states)

    def stored(self, cells: Sequence[Cell]) -> Floats:
        """Return the corrected values of some cells, as (rows, cells)."""
        tables = {
            column: as_table(self.record, column) for column in {column for column, _ in cells}
        }
        rows = min(map(len, tables.values()))
        return np.column_stack([tables[column][:rows, dim] for column, dim in cells])

    @cached_property
    def is_searched(self) -> Flags:
        """Return, by row, whether the search may use it. Row 0 always is, as starts are known."""
        return windows([self], _MOST_SEARCHED_ROWS)[0] | (np.arange(self.rows) == 0)

    @cached_property
    def row_scores(self) -> dict[object, Floats]:
        """Return scores by row that peak at large errors, unusual actions and fast motion."""
        assessment, actions = self.trial.assessment, self.decoded.actions
        errors = assessment.one_step.errors if assessment and assessment.one_step else {}
        tool_errors = {c: values[1:] for c, values in errors.items() if c.kind.startswith("eef")}
        deviations = np.abs(actions - np.median(actions, axis=0)).T
        motions = dict(enumerate(self._motions()))
        row_scores: dict[object, Floats] = {
            ("error", key): values for key, values in tool_errors.items()
        }
        row_scores |= {("action", dim): values for dim, values in enumerate(deviations)}
        row_scores |= {
            ("acceleration", key): np.abs(np.diff(values, prepend=0))
            for key, values in motions.items()
        }
        row_scores |= {("error again", key): values for key, values in tool_errors.items()}
        row_scores |= {("speed", key): np.abs(values) for key, values in motions.items()}
        return {
            key: np.pad(values, (0, self.rows))[: self.rows] for key, values in row_scores.items()
        }

    def _motions(self) -> Iterator[Floats]:
        """Yield how far each logged part moves in each step."""
        if self.decoded.states is None:
            moving = [s for s in self.decoded.signals if s.quantity.kind != "rotation"]
            for values in {signal.quantity: signal.values for signal in reversed(moving)}.values():
                yield np.linalg.norm(np.diff(values, axis=0), axis=1)
            return
        for channel, values in self.log.measurements.items():
            if channel.kind == "eef_rotation_deg":
                yield from quaternions.turn_between_rad(values[:-1], values[1:]).T
            elif channel.kind in ("eef_position_mm", "gripper_mm"):
                yield from np.diff(values[:, : 3 if "eef" in channel.kind else 1], axis=0).T


def windows(
    episodes: Sequence[SearchEpisode], count: int, wanted: Sequence[Flags] = ()
) -> list[Flags]:
    """Choose about `count` rows in all, in short windows at the peaks of each score in turn."""
    ends = np.cumsum([episode.rows for episode in episodes])
    weights = np.where(np.concatenate(wanted), 1, _UNWANTED_WEIGHT) if wanted else 1
    scores = [
        np.nan_to_num(
            np.concatenate(
                [episode.row_scores.get(key, np.zeros(episode.rows)) for episode in episodes]
            )
        )
        for key in episodes[0].row_scores
    ]
    is_chosen = np.zeros(ends[-1], bool)
    for score in cycle(
        [score * weights + 1e-12 for score in scores if score.any()] or [np.ones(ends[-1])]
    ):
        if is_chosen.sum() >= min(count, _SEARCHED_SHARE * ends[-1]):
            break
        first = max(int(np.where(is_chosen, 0, score).argmax()) - WINDOW_ROWS // 2, 0)
        is_chosen[first : first + WINDOW_ROWS] = True
    return np.split(is_chosen, ends[:-1])

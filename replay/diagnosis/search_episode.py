"""An episode as the search sees it: with the faults that were found so far undone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from replay.backends.log import Log
from replay.backends.registry import make_log
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.schema import Convention
from replay.core.arrays import Floats
from replay.core.episode import Episode, Signal
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.explanation import NO_FAULT, Explanation
from replay.diagnosis.parts import ANGLE_UNITS, LENGTH_UNITS, GripperRange, Part, cells_of, joined
from replay.diagnosis.trials import Trial, TrialCache
from replay.formats.base import Record
from replay.pipeline.load import Loader

_FLOOR, _RAD_PER_M = 2e-5, 2.0  # the first in metres or radians
_TURNED_RAD = 0.01


@dataclass(frozen=True, eq=False)
class SearchEpisode:
    """Each stage of loading runs on first use."""

    cache: TrialCache
    declared: Trial
    corrected_by: Explanation = NO_FAULT

    def after(self, explanation: Explanation) -> "SearchEpisode":
        """Return the same episode with further corrections."""
        if not explanation.faults:
            return self
        return replace(self, corrected_by=self.corrected_by + explanation)

    @cached_property
    def trial(self) -> Trial:
        return self.cache.trial(self.declared.entry, self.corrected_by)

    @cached_property
    def _loader(self) -> Loader:
        return self.cache.loader_for(self.corrected_by)

    @cached_property
    def _corrected(self) -> CorrectedRecord:
        entry = self.declared.entry
        return self._loader.correct(entry, entry.source.read(entry.index))

    @cached_property
    def record(self) -> Record:
        return self._corrected.record()

    @cached_property
    def decoded(self) -> Episode[Any]:
        episode = self._loader.decode(self.declared.entry, self.record)
        return replace(episode, first_row=episode.first_row + self._corrected.dropped_first)

    @property
    def first_row(self) -> int:
        """Return the row of `record` at which the decoded episode starts."""
        return self.decoded.first_row - self._corrected.dropped_first

    @property
    def convention(self) -> Convention:
        return self._loader.resolve(self.declared.entry, self.record).convention

    @property
    def replayed(self) -> Episode[Any]:
        """Return the episode with what a replay has found for it, such as its robot's place."""
        assessment = None if self.corrected_by.faults else self.declared.assessment
        return assessment.replayer.episode if assessment else self.decoded

    @cached_property
    def log(self) -> Log:
        return make_log(self.replayed)

    @property
    def rows(self) -> int:
        return self.first_row + self.decoded.rows

    @cached_property
    def period_s(self) -> float | None:
        """Return the time between two rows as the arms' path over their logged speed."""
        states, layout = self.log.reset_states, self.log.states.layout
        dofs = layout.dofs_of(layout.arm_joints)
        moved = np.diff(states.qpos[:, layout.qpos_of(layout.arm_joints)], axis=0)
        speeds = (states.qvel[1:, dofs] + states.qvel[:-1, dofs]) / 2
        path, speed = (np.linalg.norm(values, axis=1) for values in (moved, speeds))
        if not speed.any() or not states.has_qvel[dofs].all():
            return None
        # A median, since an arm that turns back between two rows goes further than they show.
        is_fast = (speed >= np.median(speed)) & (speed > 0)
        return float(np.median(path[is_fast] / speed[is_fast]))

    @property
    def base_action_and_yaw(self) -> tuple[str, str] | None:
        """Return where a mobile base's planar action and its yaw are stored, if it has turned."""
        assessment, columns = self.trial.assessment, self.convention.columns
        if assessment is None or self.decoded.states is None or columns.action_parts:
            return None
        layout = assessment.replayer.simulator.layout
        base = getattr(layout, "mobile_bases", {}).get(0)
        yaw = 0 if base is None else 1 + int(layout.qpos_of(base)[2])
        if not yaw or np.abs(self.decoded.states[:, yaw]).max() < _TURNED_RAD:
            return None
        first = getattr(assessment.replayer.simulator, "base_action_start", None)
        if first is None:
            return None
        return f"{columns.actions}[{first}:{first + 2}]", f"{columns.states}[{yaw}:{yaw + 1}]"


def joined_rows(
    episodes: Sequence[SearchEpisode], tables: Sequence[Floats], lead_rows: int = 0
) -> Floats:
    """Join a table of each decoded episode, so that its rows lie beside the stored ones."""
    padded = [
        np.pad(table, ((episode.first_row, 0), (0, 0)), constant_values=np.nan)[lead_rows:]
        for episode, table in zip(episodes, tables, strict=True)
    ]
    return joined(padded, [episode.rows for episode in episodes])


def comparison_of(
    episodes: Sequence[SearchEpisode], parts: Sequence[Part] = (), **fields: Any
) -> Comparison:
    records = [CorrectedRecord(episode.record) for episode in episodes]
    return Comparison(records, [episode.rows for episode in episodes], parts, **fields)


def part_of(
    episodes: Sequence[SearchEpisode],
    signal: Signal,
    implied: Sequence[Floats],
    noise_m: float = 0,
    **fields: Any,
) -> Part:
    """Return a signal of the first episode as a part, with the values that each implies for it."""
    quantity, origin = signal.quantity, signal.origin
    assert origin is not None
    kind: Any = quantity.kind.removesuffix("_target").replace("joint_targets", "joints")
    is_finger = quantity.of.endswith("_gripper") or quantity.of in ("lift", "base")
    if kind not in ("position", "rotation", "gripper", "joints") or is_finger:
        kind = "other"
    scale = 1.0 if kind == "rotation" else origin.scale
    noise = noise_m * (1 if kind == "position" else _RAD_PER_M)
    units = {"position": LENGTH_UNITS, "joints": ANGLE_UNITS}.get(kind, LENGTH_UNITS | ANGLE_UNITS)
    defaults: dict[str, Any] = {
        "floor": max(_FLOOR, 4 * signal.precision, noise) / abs(scale),
        "encoding": origin.encoding or "",
        "units": units,
        "gripper": GripperRange(0, 1 / scale) if kind == "gripper" else None,
    }
    values = joined_rows(episodes, implied, origin.lead_rows) / scale
    owner = quantity.of.removesuffix("_eef").removesuffix("_grasp")
    return Part(kind, owner, cells_of(origin), values, **defaults | fields)

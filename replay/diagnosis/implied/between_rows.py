"""The error of a subsampled log, in which each row spans several actions and stores only one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.replayer import Replayer
from replay.core.arrays import Floats
from replay.core.channels import Errors, errors_between, motion
from replay.core.check_inputs import RedundantColumn
from replay.diagnosis.implied.by_backend import diagnosis_for
from replay.diagnosis.trials import TrialCache

_MEASURED_ROWS, _MOST_IDLE_ROWS = 40, 30
_MM_PER_UNIT = {"eef_position_mm": 1.0, "eef_rotation_deg": 2.0}  # a degree moves a gripper 2 mm
_TOOL_FLOOR_MM, _FINGER_FLOOR_MM = 0.02, 0.3
_FINGER_WEIGHT = 0.5
_SHIFT_REMOVES = 0.7  # the share of a column's error that a shift has to remove


class Timing(NamedTuple):
    """How the stored rows relate to the recorder's steps."""

    stride: int  # the actions from one row to the next
    late: int = 0  # the recorder's steps by which the stored action is older than its row
    is_held: bool = False  # whether lost actions repeat the stored one, or are interpolated


class RowError(NamedTuple):
    """The typical error from one row to the next."""

    tool_mm: float  # on a typical row that moves
    fingers_mm: float

    @property
    def cost(self) -> float:
        return float(np.log(self.tool_mm) + _FINGER_WEIGHT * np.log(self.fingers_mm))


def _interpolated(values: Floats, rows: Floats) -> Floats:
    every = np.arange(len(values))
    return np.column_stack([np.interp(rows, every, column) for column in values.T])


class SubsampledLog:
    """Measures how well any actions reproduce a subsampled log, on its first moving rows."""

    def __init__(self, cache: TrialCache, replayer: Replayer) -> None:
        self._cache, self._replayer, log = cache, replayer, replayer.log
        self._states_at_targets = diagnosis_for(replayer.episode.setup).states_at_targets
        self.has_only_targets = self._states_at_targets is not None and not log.measured_arms
        self._tools = [channel for channel in log.measurements if channel.kind in _MM_PER_UNIT]
        moved_mm = sum(
            (_MM_PER_UNIT[c.kind] * motion(c, log.measurements[c]) for c in self._tools),
            np.zeros(log.rows),
        )
        is_moving = moved_mm > np.quantile(moved_mm, 0.9) / 5
        is_moving[:2] = False
        self._rows = min(
            min(int(is_moving.argmax()), _MOST_IDLE_ROWS) + _MEASURED_ROWS, log.rows - 1
        )
        if self.has_only_targets:  # nothing is simulated then, so every row is affordable
            self._rows = log.rows - 1
        self._is_moving = is_moving[: self._rows + 1]
        self.motion_mm = self._typical(moved_mm[: self._rows + 1])

    def _typical(self, by_row_mm: Floats) -> float:
        """Return the geometric mean over the rows that move."""
        moving = np.nan_to_num(by_row_mm[self._is_moving], nan=1e3)
        return float(np.exp(np.log(moving + _TOOL_FLOOR_MM).mean())) if len(moving) else np.nan

    def error(self, actions: Floats, timing: Timing) -> RowError:
        if self.has_only_targets:
            return self._error_of_targets(actions, timing)
        errors = self.errors(actions, timing)
        fingers_mm = [
            values[2:] for channel, values in errors.items() if channel.kind == "gripper_mm"
        ]
        return RowError(
            self._typical(np.sum([_MM_PER_UNIT[c.kind] * errors[c] for c in self._tools], axis=0)),
            _FINGER_FLOOR_MM + sum(float(np.nanmean(values)) for values in fingers_mm),
        )

    def errors(self, actions: Floats, timing: Timing) -> Errors:
        """Return each channel's error by row, when every row is simulated from the one before."""
        log = self._replayer.log
        logged = {channel: values[: self._rows + 1] for channel, values in log.measurements.items()}
        return errors_between(logged, log.measure(self._played(actions, timing)))

    def _played(self, actions: Floats, timing: Timing) -> Kinematics:
        simulator, reset_states = self._replayer.simulator, self._replayer.log.reset_states
        substeps = np.zeros(timing.stride) if timing.is_held else np.arange(timing.stride)
        shares = (substeps + timing.late) / timing.stride
        between = _interpolated(actions, (np.arange(self._rows)[:, None] + shares).ravel())
        self._replayer.reset()
        self._cache.steps_spent += len(between) // 4
        qpos = reset_states.qpos[: self._rows + 1].copy()
        qvel = reset_states.qvel[: self._rows + 1].copy()
        for row, row_actions in enumerate(np.split(between, self._rows)):
            start = reset_states._replace(
                qpos=reset_states.qpos[row, None], qvel=reset_states.qvel[row, None]
            )
            run = simulator.play(row_actions, start)
            qpos[row + 1], qvel[row + 1] = run.qpos[-1], run.qvel[-1]
        return Kinematics(simulator.layout, qpos, qvel)

    def _error_of_targets(self, actions: Floats, timing: Timing) -> RowError:
        """Compare each action with the logged target, interpolated to the recorder's next step."""
        log = self._replayer.log
        assert self._states_at_targets is not None and log.commands is not None
        targets = _interpolated(log.commands, np.arange(self._rows) + 1 / timing.stride)
        asked, implied = (
            self._states_at_targets(log, np.vstack([values[:1], values[: self._rows]]))
            for values in (actions, targets)
        )
        errors = errors_between(log.measure(asked), log.measure(implied))
        layout = log.states.layout
        fingers = layout.qpos_of(np.concatenate([arm.fingers for arm in layout.arms]))
        fingers_mm = 1000 * float(np.abs(asked.qpos - implied.qpos)[:, fingers].sum())
        return RowError(
            self._typical(np.sum([_MM_PER_UNIT[c.kind] * errors[c] for c in self._tools], axis=0)),
            _FINGER_FLOOR_MM + fingers_mm / max(self._rows * len(fingers), 1),
        )


def late_columns(
    redundant_columns: list[RedundantColumn], stride: int
) -> Iterator[tuple[str, int]]:
    """Yield the name and the delay in recorder steps of each position that trails its source."""
    for column in redundant_columns:
        if column.kind != "position":
            continue
        rows = np.arange(len(column.implied))
        errors_m = {
            late: np.nanmean(
                np.abs(column.logged - _interpolated(column.implied, rows - late / stride))
            )
            for late in range(1 - stride, stride)
        }
        late = min(errors_m, key=errors_m.__getitem__)
        if errors_m[late] < (1 - _SHIFT_REMOVES) * errors_m[0]:
            yield column.name, late

"""Solving for the actions that keep a replay on the logged path, at any rate or controller."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from scipy.interpolate import CubicSpline

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.simulator import Simulator, Trajectory
from replay.backends.physics.success import solved
from replay.backends.replayer import Replayer
from replay.core import quaternions
from replay.core.arrays import Floats, Ints
from replay.core.channels import Channel
from replay.core.errors import Unverifiable

_NUDGE, _ITERATIONS, _PROGRESS = 0.01, 8, 0.9  # the last is a share of the error
_WEAKEST = 1e-3  # of the strongest effect, below which a direction counts as blocked
_LOOK_AHEAD = 0.15  # of a step
_REACHED, _NEAR, _METRES_PER_RAD = 3e-5, 3e-4, 0.1
_SAME_END_MM = 30.0  # of the objects, where no rule says whether the task is solved
# How much earlier the grippers may be commanded. At another rate they can close more slowly.
_GRIPPER_LEADS_S = (0.0, 0.05, 0.1, 0.2, 0.3, -0.05, -0.1)


class RewindingSimulator(Simulator, Protocol):
    def checkpoint(self) -> Callable[[], None]: ...


@dataclass(frozen=True)
class Motion:
    """A replay of solved actions, and how near it stays to the log."""

    replayer: Replayer  # of the original
    rate_hz: float
    actions: Floats
    states: Kinematics  # one row more than there are actions
    tool_mm: float
    object_mm: float | None
    object_end_mm: float
    was_solved: bool | None

    @property
    def has_lost_success(self) -> bool:
        if (is_solved := solved(self.states)) is None:
            return self.object_end_mm > _SAME_END_MM
        return bool(self.was_solved and not is_solved.any())


class LoggedPath:
    """The logged motion, sampled at the rate of the new actions."""

    def __init__(self, replayer: Replayer, rate_hz: float) -> None:
        log, self._actions = replayer.log, replayer.episode.actions
        if not replayer.has_dynamics:
            raise Unverifiable("Solving for other actions needs the robot's physics.")
        if not log.objects and any(c.kind == "gripper_mm" for c in log.measurements):
            raise Unverifiable(
                "Solving for other actions needs the objects, and the log has none. Without them, "
                "the copy's grippers would close on air."
            )
        self._replayer, self._rate_hz, self._layout = replayer, rate_hz, log.states.layout
        self._old_hz, qpos = replayer.episode.setup.rate_hz, log.states.qpos
        if len(qpos) == len(self._actions):  # no state is logged after the last action
            replayer.reset()
            qpos = np.vstack(
                [qpos, replayer.simulator.play(self._actions, log.reset_states).qpos[-1]]
            )
        steps = math.ceil(len(self._actions) * rate_hz / self._old_hz - 1e-6)
        self._rows = np.minimum(np.arange(steps + 1) * self._old_hz / rate_hz, len(qpos) - 1)
        sampled, arms = (
            qpos[self._rows.round().astype(int)],
            self._layout.qpos_of(self._layout.arm_joints),
        )
        spline = CubicSpline(np.arange(len(qpos)), qpos[:, arms])
        sampled[:, arms] = spline(self._rows)
        # Between two logged rows the path is only a guess, which short steps must not chase.
        self._ahead_s = max(_LOOK_AHEAD / rate_hz, 1 / self._old_hz - 1 / rate_hz)
        ahead = sampled.copy()
        ahead[:, arms] += self._ahead_s * self._old_hz * spline(self._rows, 1)
        self.states = Kinematics(
            self._layout, sampled, np.zeros((steps + 1, self._layout.model.nv))
        )
        self._ahead = Kinematics(self._layout, ahead, self.states.qvel)
        self._was_solved = self._logged_success(qpos)

    def _logged_success(self, qpos: Floats) -> bool | None:
        log, layout = self._replayer.log, self._layout
        if all(Channel("object_position_mm", o.name) in log.measurements for o in log.objects):
            flags = solved(Kinematics(layout, qpos, np.zeros((len(qpos), layout.model.nv))))
        else:  # only a replay knows where the objects go
            run = self._replayer.open_loop()
            flags = solved(Kinematics(layout, run.qpos, run.qvel))
        return None if flags is None else bool(flags.any())

    def motion(self, actions: Floats, simulator: Simulator) -> Motion:
        """Play the actions from the simulator's present state."""
        run, log = simulator.play(actions), self._replayer.log
        if run.unstable.any():
            raise Unverifiable("The physics of the converted actions becomes unstable.")
        states = Kinematics(self._layout, run.qpos, run.qvel)
        tools = [f"{arm.name}_eef" for arm in self._layout.arms]
        tool_mm = max(
            _apart_mm(states.position_m(t), self.states.position_m(t)).max() for t in tools
        )
        rows = np.arange(log.rows)
        objects_mm = [
            _apart_mm(
                states.position_m(channel.part)[self._rows <= rows[-1]],
                CubicSpline(rows, values)(self._rows[self._rows <= rows[-1]]),
            )
            for channel, values in log.measurements.items()
            if channel.kind == "object_position_mm"
        ]
        end_mm = max((each[-1] for each in objects_mm), default=0.0)
        object_mm = max((float(each.max()) for each in objects_mm), default=None)
        figures = tool_mm, object_mm, end_mm, self._was_solved
        return Motion(self._replayer, self._rate_hz, actions, states, *figures)

    def follow(
        self,
        simulator: RewindingSimulator,
        first_guesses: Callable[[Floats], Floats],
        arm_indices: Ints,
        by_pose: bool,
        reach: float,
    ) -> Motion:
        """Solve for the arms' numbers in each action, from the simulator's present state.

        `first_guesses` turns old actions into new ones, and the solution stays within `reach` of
        them. If the task is no longer solved, other timings of the grippers are tried.
        """
        restart, motions = simulator.checkpoint(), list[Motion]()
        for lead_s in _GRIPPER_LEADS_S:
            rows = np.floor(self._rows[:-1] + lead_s * self._old_hz + 1e-6).astype(int)
            guesses = first_guesses(self._actions[rows.clip(0, len(self._actions) - 1)])
            restart()
            actions = self._solve(simulator, guesses, arm_indices, by_pose, reach)
            restart()
            motions.append(self.motion(actions, simulator))
            if not motions[-1].has_lost_success:
                return motions[-1]
        return min(motions, key=lambda motion: motion.object_end_mm)

    def _error(self, run: Trajectory, row: int, by_pose: bool) -> Floats:
        """Compare where the arms will be a moment later, so that their speeds count too."""
        layout, qpos = self._layout, run.qpos[-1]
        joints = layout.arm_joints
        qpos[layout.qpos_of(joints)] += self._ahead_s * run.qvel[-1, layout.dofs_of(joints)]
        if not by_pose:
            return np.asarray((qpos - self._ahead.qpos[row])[layout.qpos_of(joints)])
        reached, errors = Kinematics(layout, qpos[None], self.states.qvel[:1]), []
        for tool in (f"{arm.name}_eef" for arm in layout.arms):
            (logged_m, logged_wxyz), (own_m, own_wxyz) = (
                self._ahead.poses(tool),
                reached.poses(tool),
            )
            turn_rad = quaternions.turn_between_rad(logged_wxyz[row], own_wxyz[0])
            errors += [own_m[0] - logged_m[row], _METRES_PER_RAD * turn_rad]
        return np.concatenate(errors)

    def _solve(
        self,
        simulator: RewindingSimulator,
        guesses: Floats,
        free: Ints,
        by_pose: bool,
        reach: float,
    ) -> Floats:
        actions, newton = guesses.copy(), _Newton(reach)

        def error_of(rewind: Callable[[], None], step: int, change: Floats) -> Floats:
            rewind()
            actions[step, free] = guesses[step, free] + change
            return self._error(simulator.play(actions[step]), step + 1, by_pose)

        for step in range(len(actions)):
            newton.solve(partial(error_of, simulator.checkpoint(), step), len(free))
        return actions


class _Newton:
    """Solves one step after another. A Jacobian is kept for as long as it serves."""

    def __init__(self, reach: float) -> None:
        self._reach, self._inverse = reach, np.zeros(0)

    def solve(self, error_of: Callable[[Floats], Floats], count: int) -> None:
        """Call `error_of` until the error is small. The last call is with the best values."""
        values, is_fresh = np.zeros(count), False
        error = error_of(values)
        for _ in range(_ITERATIONS):
            if not self._inverse.size:
                nudged = np.array([error_of(values + _NUDGE * unit) for unit in np.eye(count)])
                self._inverse = np.linalg.pinv((nudged - error).T / _NUDGE, _WEAKEST)
                is_fresh = True
            tried = values - self._inverse @ error
            tried /= max(np.abs(tried).max() / self._reach, 1)
            new_error = error_of(tried)
            if np.abs(new_error).max() < _REACHED:
                return
            if np.linalg.norm(new_error) < _PROGRESS * np.linalg.norm(error):
                values, error = tried, new_error
            elif is_fresh or np.abs(error).max() < _NEAR:
                break  # against an obstacle nothing helps, and the arm must not push ever harder
            else:
                self._inverse = np.zeros(0)
        error_of(values)


def _apart_mm(first_m: Floats, second_m: Floats) -> Floats:
    return np.asarray(1000 * np.linalg.norm(first_m - second_m, axis=1))

"""The base class of replayers, which bind one episode to a simulator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from replay.backends.log import Log
from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.libmujoco import BoundSimulator
from replay.backends.physics.simulator import ResetStates, Simulator, Trajectory
from replay.core.check_inputs import CheckInputs
from replay.core.episode import Episode
from replay.core.findings import Evidence

_NUDGE_RAD = 2e-5  # too small to be a fault, in radians or metres
_NUDGE_S = 0.02  # the time in which a speed must not add more than that
_SHARED_AT_ONCE = 5


def _without_parked(logged: ResetStates, log: Log) -> ResetStates:
    layout, has_qpos, has_qvel = log.states.layout, logged.has_qpos.copy(), logged.has_qvel.copy()
    for item in log.parked:
        has_qpos[layout.qpos_of([item.joint])[0] :][:7] = False
        has_qvel[layout.dofs_of([item.joint])[0] :][:6] = False
    return logged._replace(has_qpos=has_qpos, has_qvel=has_qvel)


def _is_on_log(run: Trajectory, logged: ResetStates, first: int) -> bool:
    rows = slice(first, first + len(run.qpos))
    apart = (run.qpos - logged.qpos[rows])[:, logged.has_qpos]
    gained = (run.qvel - logged.qvel[rows])[:, logged.has_qvel] * _NUDGE_S
    is_near = all(np.abs(each).max(initial=0) < _NUDGE_RAD for each in (apart, gained))
    return is_near and not logged.qpos_lag_s.any() and not run.unstable.any()


class Replayer(ABC):
    """Replays one episode, in open loop and one step at a time."""

    episode: Episode[Any]
    simulator: Simulator
    log: Log
    assumed: list[str]
    unchecked: list[str]
    has_dynamics = True  # without dynamics there is no one-step replay
    has_second_run = False  # whether the observations are of another run than the states
    remark = ""  # appended to the reason for every verdict

    @abstractmethod
    def reset(self) -> None:
        """Put the simulator at the episode's start."""

    @abstractmethod
    def check_inputs(self, open_loop: Kinematics) -> CheckInputs:
        """State the noise and the limitations of this replay, and what else can be checked."""

    @property
    def evidence(self) -> Evidence:
        """Return what the replay holds: the scene, or only the robot."""
        if not self.has_dynamics:
            return "kinematics"
        return "scene" if self.log.objects else "arm"

    @property
    def lacks_objects(self) -> bool:
        """Return whether the recorded scene may have held objects, and the replay has none."""
        return self.evidence == "arm" and not self.log.objects

    def second_run(self) -> "Replayer":
        """With `has_second_run`, return a replayer of the observations alone, from row 1 on."""
        raise NotImplementedError

    @property
    def starts_at_home(self) -> bool:
        """Return whether the log starts exactly at the robot's home pose, and so at rest."""
        return False

    @property
    def is_from_older_mujoco(self) -> bool:
        """Return whether the recorder is known to predate the box contacts of MuJoCo 3.4."""
        return False

    def open_loop(self) -> Trajectory:
        """Play all actions from the episode's first state."""
        self.reset()
        return self.simulator.play(self.episode.actions)

    def both_replays(self) -> tuple[Trajectory, Trajectory]:
        """Return `open_loop` and `one_step`, without playing the steps twice that they share.

        For as long as open loop stays on the logged states, each of its steps is a single step.
        """
        simulator, actions, logged = self.simulator, self.episode.actions, self.log.reset_states
        if not isinstance(simulator, BoundSimulator):
            return self.open_loop(), self.one_step()
        compared = _without_parked(logged, self.log)
        self.reset()
        runs, shared, steps = list[Trajectory](), 0, self.log.rows - 1
        rewind = simulator.checkpoint()
        while shared < steps:
            runs.append(simulator.play(actions[shared : min(shared + _SHARED_AT_ONCE, steps)]))
            if not _is_on_log(runs[-1], compared, shared):
                break
            shared, rewind = shared + len(runs[-1].unstable), simulator.checkpoint()
        played = sum(len(run.unstable) for run in runs)
        whole = Trajectory.joined([*runs, simulator.play(actions[played:])])
        rewind()
        later = logged._replace(qpos=logged.qpos[shared:], qvel=logged.qvel[shared:])
        stepped = Trajectory.joined(
            [whole.first(shared), simulator.play(actions[shared:steps], later)]
        )
        # Each step starts from its logged row, so what open loop has gathered before is taken off.
        gathered = whole.qpos[:shared] - logged.qpos[:shared]
        stepped.qpos[1 : shared + 1] -= gathered * compared.has_qpos
        return whole, stepped

    def one_step(self, lag_rows: int = 0, negated: int | None = None) -> Trajectory:
        """Return, as row `t + 1`, where action `t - lag_rows` leads from logged row `t`.

        `negated` is the index of a number in the actions to play with the other sign.
        """
        actions = self.episode.actions
        rows = np.clip(np.arange(self.log.rows - 1) - lag_rows, 0, len(actions) - 1)
        signs = np.where(np.arange(actions.shape[1]) == negated, -1, 1)
        self.reset()
        return self.simulator.play(signs * actions[rows], self.log.reset_states)

    def perturbed_one_steps(self) -> Iterator[Trajectory]:
        """Repeat `one_step` with perturbations that are too small to be a fault."""
        states, layout = self.log.reset_states, self.simulator.layout
        nudge_rad = np.zeros(layout.model.nq)
        nudge_rad[layout.qpos_of(layout.arm_joints)] = _NUDGE_RAD
        for sign in (1, -1):
            self.reset()
            yield self._play_from(states._replace(qpos=states.qpos + sign * nudge_rad))

    def _play_from(self, states: ResetStates) -> Trajectory:
        return self.simulator.play(self.episode.actions[: self.log.rows - 1], states)

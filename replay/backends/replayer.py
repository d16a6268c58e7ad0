"""The base class of replayers, which bind one episode to a simulator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from replay.backends.log import Log
from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.simulator import ResetStates, Simulator, Trajectory
from replay.core.check_inputs import CheckInputs
from replay.core.episode import Episode
from replay.core.findings import Evidence

_NUDGE_RAD = 2e-5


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

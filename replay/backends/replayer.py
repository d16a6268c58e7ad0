"""One episode, ready to be played, and what its recorder lets us conclude."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import numpy as np

from replay.backends.log import Log
from replay.backends.physics.kinematics import Kinematics
from replay.backends.simulator import ResetStates, Simulator, Trajectory
from replay.checks.contacts import Event
from replay.checks.thresholds import Noise
from replay.checks.verdict import Verdict
from replay.core.arrays import Flags
from replay.core.channels import Errors
from replay.core.episode import Episode, Setup
from replay.core.findings import Finding

_NUDGE_RAD = 2e-5


class Replayer(ABC):
    episode: Episode[Setup]
    simulator: Simulator
    log: Log
    assumed: list[str]
    unchecked: list[str]
    has_dynamics = True
    remark = ""  # for the end of every reason

    @abstractmethod
    def reset(self) -> None: ...

    def open_loop(self) -> Trajectory:
        self.reset()
        return self.simulator.play(self.episode.actions)

    def one_step(self) -> Trajectory:
        """Row `t + 1` is where action `t` leads from logged row `t`."""
        self.reset()
        return self._play_from(self.log.reset_states)

    def one_step_variants(self) -> Iterator[Trajectory]:
        """The same under changes too small to be a fault."""
        reset_states, layout = self.log.reset_states, self.simulator.layout
        nudge_rad = np.zeros(layout.model.nq)
        nudge_rad[layout.qpos_of(layout.arm_joints)] = _NUDGE_RAD
        for sign in (1, -1):
            self.reset()
            yield self._play_from(reset_states._replace(qpos=reset_states.qpos + sign * nudge_rad))

    def _play_from(self, reset_states: ResetStates) -> Trajectory:
        return self.simulator.play(self.episode.actions[: self.log.rows - 1], reset_states)

    @abstractmethod
    def noise(self) -> Noise: ...

    def warnings(self) -> list[str]:
        """About values that the physics is blind to."""
        return []

    def maybe_contact(self) -> Flags:
        """Rows that get the bars of contact, though the replay has none."""
        return np.zeros(self.log.rows, bool)

    def unseen_events(self, replayed: Kinematics) -> Mapping[str, Event]:
        """By arm: from when on something that the replay lacks can move it."""
        return {}

    @abstractmethod
    def findings(
        self, replayed: Kinematics, step_errors: Errors | None, unchecked: list[str]
    ) -> list[Finding]:
        """Those that are particular to the recorder. It adds to `unchecked`."""

    @abstractmethod
    def doubt(self, verdict: Verdict, has_findings: bool) -> str | None:
        """Why this verdict is not certain, if it is not."""

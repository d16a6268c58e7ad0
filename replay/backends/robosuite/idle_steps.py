"""Playing the idle actions that a converter filtered out, where the states' clock has gaps."""

from itertools import pairwise
from typing import Any

import numpy as np

from replay.backends.physics.simulator import ResetStates, Trajectory
from replay.backends.robosuite.simulator import HiddenState, RobosuiteSimulator
from replay.core.arrays import Floats, Ints

_LONGEST_GAP_STEPS = 2000  # beyond it, the clock is more likely wrong


def idle_counts(times_s: Floats, period_s: float) -> Ints:
    """Return how many steps are missing after each action."""
    counts = np.round(np.diff(times_s) / period_s) - 1
    return np.where((counts > 0) & (counts < _LONGEST_GAP_STEPS), counts, 0).astype(int)


class WithIdleSteps:
    """A simulator in which some actions are followed by idle ones, as part of the same step."""

    def __init__(self, simulator: RobosuiteSimulator, counts: Ints, kept: Floats) -> None:
        """An idle action is the last one times `kept`, which is 1 for a gripper or a target."""
        self._simulator, self._kept, self._step = simulator, kept, 0
        self._counts = {int(step): int(counts[step]) for step in np.flatnonzero(counts)}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulator, name)

    def reset(self, qpos: Floats, qvel: Floats, hidden: HiddenState) -> None:
        self._step = 0
        self._simulator.reset(qpos, qvel, hidden)

    def play(self, actions: Floats, reset_states: ResetStates | None = None) -> Trajectory:
        actions = np.reshape(actions, (-1, len(self._kept)))
        out = Trajectory.starting_at(self.layout, self.data, len(actions))
        ends = [i + 1 for i in range(len(actions)) if self._step + i in self._counts]
        for start, stop in pairwise(sorted({0, *ends, len(actions)})):
            count = self._counts.get(self._step + stop - 1, 0)
            idle = np.tile(self._kept * actions[stop - 1], (count, 1))
            states = reset_states and reset_states._replace(
                qpos=reset_states.qpos[start:stop], qvel=reset_states.qvel[start:stop]
            )
            run = self._simulator.play(np.vstack([actions[start:stop], idle]), states)
            rows = np.r_[1 : stop - start, -1]
            out.qpos[start + 1 : stop + 1] = run.qpos[rows]
            out.qvel[start + 1 : stop + 1] = run.qvel[rows]
            for whole, events in zip(out[2:], run[2:], strict=True):
                whole[start:stop] = np.logical_or.reduceat(events, np.arange(stop - start))
        self._step += len(actions)
        return out

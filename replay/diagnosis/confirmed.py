"""An explanation together with the replays that confirm it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from replay.core.arrays import Floats
from replay.core.channels import motion
from replay.diagnosis.explanation import Explanation
from replay.diagnosis.trials import Trial

_MOVING_SHARE = 0.05  # of the fastest step


@dataclass
class ConfirmedExplanation:
    """An explanation, and the episodes that it holds for."""

    explanation: Explanation
    declared: list[Trial]  # the episodes under the user's convention
    corrected: list[Trial]  # the same episodes. They pass, unless data is lost or a fault remains.
    searched: list[Trial]  # the episodes that the explanation was fitted to
    runner_up: Explanation | None = None
    runner_up_trial: Trial | None = None
    ties: list[Explanation] = field(default_factory=list)
    is_partial: bool = False  # it removes most of the error, and nothing explains the rest


def errors_and_motions(trials: Sequence[Trial], kind: str) -> Floats:
    """Return the one-step errors and the motions of one kind of channel, as (2, steps).

    Each is the largest over the arms or objects. Steps with little of either are left out.
    """
    parts = [np.zeros((2, 0))]
    for trial in trials:
        steps = trial.assessment.one_step if trial.assessment else None
        channels = [channel for channel in steps.errors if channel.kind == kind] if steps else []
        if steps and channels:
            errors = np.max([steps.errors[channel] for channel in channels], axis=0)
            moved = np.max([motion(channel, steps.logged[channel]) for channel in channels], axis=0)
            both = np.array([errors, moved])[:, 1:]
            parts.append(both[:, both.max(axis=0) > _MOVING_SHARE * moved.max()])
    return np.hstack(parts)

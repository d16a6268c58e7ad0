"""An explanation with its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from replay.core.arrays import Floats
from replay.core.channels import motion
from replay.diagnosis.explanation import Explanation
from replay.diagnosis.trials import Case

_MOVING_SHARE = 0.05  # of the fastest step


@dataclass
class ConfirmedExplanation:
    """An explanation, and the episodes that it holds for."""

    explanation: Explanation
    declared: list[Case]  # the episodes under the user's convention
    corrected: list[Case]  # the same episodes. They pass, unless data is lost or a fault remains.
    searched: list[Case]  # the episodes that the explanation was fitted to
    runner_up: Explanation | None = None
    runner_up_case: Case | None = None
    ties: list[Explanation] = field(default_factory=list)
    is_partial: bool = False  # it removes most of the error, and nothing explains the rest


def errors_and_motions(cases: Sequence[Case], kind: str) -> Floats:
    """(2, steps): on the steps that move or miss, of the worst arm or object."""
    parts = [np.zeros((2, 0))]
    for case in cases:
        steps = case.assessment.one_step if case.assessment else None
        channels = [channel for channel in steps.errors if channel.kind == kind] if steps else []
        if steps and channels:
            errors = np.max([steps.errors[channel] for channel in channels], axis=0)
            moved = np.max([motion(channel, steps.logged[channel]) for channel in channels], axis=0)
            both = np.array([errors, moved])[:, 1:]
            parts.append(both[:, both.max(axis=0) > _MOVING_SHARE * moved.max()])
    return np.hstack(parts)

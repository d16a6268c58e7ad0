"""How far one step may miss the log before it counts as evidence. See docs/method.md."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from replay.checks.contacts import ContactLevel
from replay.core.arrays import Floats, Ints
from replay.core.channels import Channel


class StepThresholds(NamedTuple):
    """In the channel's unit."""

    persistent: float  # for many steps without contact
    free: float  # for a single one
    # For a single step in contact, which MuJoCo's releases solve differently. The bar starts at
    # the first value, and rises with the episode's other contacts but never past the second.
    contact: float
    rough_contact: float


STEP_THRESHOLDS = {
    "eef_position_mm": StepThresholds(0.01, 0.1, 1.5, 5.0),
    "eef_rotation_deg": StepThresholds(0.002, 0.02, 0.3, 1.0),
    "joint_rad": StepThresholds(np.inf, 1e-3, 0.005, 0.015),
    "gripper_mm": StepThresholds(0.1, 0.5, 3.0, 10.0),
    "lift_mm": StepThresholds(0.01, 0.1, 1.5, 5.0),
    "base_speed_mm_s": StepThresholds(0.2, 2.0, 30.0, 100.0),
    "base_turn_deg_s": StepThresholds(0.04, 0.4, 6.0, 20.0),
    # An object rests or tumbles on something even when no robot touches it.
    "object_position_mm": StepThresholds(np.inf, 5.0, 15.0, 15.0),
    "object_rotation_deg": StepThresholds(np.inf, 8.0, 20.0, 30.0),
    "object_joint_mm": StepThresholds(np.inf, 1.0, 3.0, 10.0),
    "object_joint_deg": StepThresholds(np.inf, 1.0, 3.0, 10.0),
}
# For a single step on which an arm may hold, or press on, an object that the replay lacks.
UNSEEN_CONTACT_BARS = {
    "eef_position_mm": 10.0,
    "eef_rotation_deg": 6.0,
    "joint_rad": 0.1,
    "gripper_mm": 10.0,
}
# For grippers whose sprung linkage moves differently in each MuJoCo release.
LINKAGE_BAR = StepThresholds(12.0, 30.0, 30.0, 30.0)
_INEXACT_FACTOR = 5.0
# Rough contact shows in many steps, or at least in several; a local fault in one or two.
_TIMES_UPPER_QUARTILE = 30.0
_TIMES_THIRD_WORST = 10.0
_FEWEST_EXACT_CONTACTS = 10
_EXACT_SHARE = 1e-3  # of the bar without contact
_ROUNDING_PER_PRECISION = {"mm": 4e3, "deg": 400.0, "rad": 8.0, "mm/s": 4e3, "deg/s": 400.0}


@dataclass(frozen=True)
class Noise:
    """What the source of a recording lets a replay deliver."""

    precision: float  # relative, of the stored numbers
    rest_pose_is_fitted: bool = False
    linkage_arms: frozenset[str] = field(default_factory=frozenset)
    # Otherwise no step of an arm can be exact, and `tracking` judges the arms.
    has_same_dynamics: bool = True

    def has_bar(self, channel: Channel) -> bool:
        """Derived observations have none: they follow from the others."""
        return channel.kind in STEP_THRESHOLDS and (
            self.has_same_dynamics or channel.kind.startswith("object")
        )

    def bar(self, channel: Channel) -> StepThresholds:
        bar, is_linkage = STEP_THRESHOLDS[channel.kind], channel.part in self.linkage_arms
        if channel.kind == "gripper_mm":
            bar = LINKAGE_BAR if is_linkage else bar
        elif channel.kind.startswith("eef") and (is_linkage or self.rest_pose_is_fitted):
            bar = bar._replace(
                persistent=_INEXACT_FACTOR * bar.persistent, free=_INEXACT_FACTOR * bar.free
            )
        rounding = self.precision * _ROUNDING_PER_PRECISION[channel.unit]
        return StepThresholds(*(value + rounding for value in bar))


def single_step_bars(bar: StepThresholds, errors: Floats, touch: Ints) -> Floats:
    in_contact = touch != ContactLevel.FREE
    worst = np.sort(errors[in_contact])[::-1]
    contact = bar.contact
    if len(worst) >= _FEWEST_EXACT_CONTACTS and worst[2] < bar.free * _EXACT_SHARE:
        contact = bar.contact / 3  # the recorder evidently solved contacts as we do
    elif len(worst) >= 3:
        quartile, third = worst[len(worst) // 4], worst[2]
        roughness = max(_TIMES_UPPER_QUARTILE * quartile, _TIMES_THIRD_WORST * third)
        contact = min(max(roughness, bar.contact), bar.rough_contact)
    return np.where(in_contact, contact, bar.free)

"""The units of joints and positions, from the range and the spacing of their values."""

from collections.abc import Sequence

import numpy as np

from replay.conventions.inference.slots import Slot
from replay.core.quantity import MOST_RADIANS
from replay.core.units import RAD_PER_DEGREE, RAD_PER_PERCENT, RAD_PER_TICK

_MOST_DEGREES, _MOST_TICKS = 400, 8192
_BEYOND_SHARE = 0.3  # of the joints. An idle one may stay near zero in any unit.
_SAME_STEP = 1.1  # the ratio of two encoders' steps
_LENGTHS = ((4, 1.0, "metres"), (150, 0.01, "centimetres"), (4000, 0.001, "millimetres"))


def joint_unit(joints: Sequence[Slot]) -> tuple[float, str]:
    """Return the radians in one stored unit of the joints, and that unit in words."""
    sizes = [joint.size for joint in joints]
    size = float(np.quantile(sizes, 1 - _BEYOND_SHARE))
    # The largest angle of most arms is about half a turn.
    unknown = float(f"{np.pi / (max(sizes) or 1):.2g}"), "an unknown unit"
    if all(joint.role == "tool" for joint in joints):  # such as x and y alone
        return unknown
    if size <= MOST_RADIANS:
        return 1.0, "radians"
    if max(sizes) <= 100.5 and _have_unequal_steps(joints):
        return RAD_PER_PERCENT, "percent of each joint's travel"
    if size <= _MOST_DEGREES:
        return RAD_PER_DEGREE, "degrees"
    is_whole = not any(np.nan_to_num(joint.values % 1).any() for joint in joints)
    if is_whole and max(sizes) <= _MOST_TICKS:
        return RAD_PER_TICK, "encoder ticks"
    return unknown


def _have_unequal_steps(joints: Sequence[Slot]) -> bool:
    """Return whether like encoders give unlike steps, as when each is scaled to its own travel."""
    levels = (np.unique(joint.values[np.isfinite(joint.values)]) for joint in joints)
    steps = [np.diff(values).min() for values in levels if len(values) > 50]
    return len(steps) > 2 and min(steps) > 0.02 and max(steps) > _SAME_STEP * min(steps)


def length_unit(position: Sequence[Slot]) -> tuple[float, str]:
    """Return the metres in one stored unit of a tool's position, and that unit in words."""
    size = max(slot.size for slot in position)
    known = ((scale, name) for most, scale, name in _LENGTHS if size <= most)
    return next(known, (float(f"{1 / max(size, 1):.2g}"), "an unknown unit"))

"""Whether a recording may have been made with an environment's own servos."""

from collections.abc import Sequence

import numpy as np

from replay.backends.servo.decode import decode_servo, stated_as_simulated
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.setup import starts_at_home_but_for_signs
from replay.conventions.columns import as_table, is_numeric, split_slice
from replay.conventions.patterns import name_regex
from replay.conventions.schema import Convention
from replay.core.arrays import Floats
from replay.core.episode import FLOAT32_PRECISION
from replay.core.errors import Unreadable, Unverifiable
from replay.formats.base import Record

_FEWEST_LEVELS, _FEWEST_ENCODERS = 20, 2
_MOST_STEPS = 30  # between two values. A longer gap adds up the error of the step.


def is_own_recording(
    sample: Sequence[Record], convention: Convention, environment: ServoEnvironment, is_chosen: bool
) -> bool:
    """Return False for a real robot, and for one that only the layout of its file suggests."""
    if (stated := stated_as_simulated(sample[0], convention.columns)) is not None:
        return stated
    joints = _columns(sample[0], convention, environment, ("arms", "joints"))
    if not joints:  # drive targets with poses, as in RoboTwin, or nothing that is known
        return is_chosen or bool(_columns(sample[0], convention, environment, ()))
    if any(_shows_encoders(sample, column) for column in joints):
        return False
    return is_chosen or any(_is_recognised(r, convention, environment) for r in sample)


def _columns(
    record: Record, convention: Convention, environment: ServoEnvironment, kinds: Sequence[str]
) -> set[str]:
    """Return the record's columns that hold one of the kinds, or else any known kind."""
    prefix = f"{convention.columns.observations}/".lstrip("/")
    patterns = [
        name_regex(prefix + split_slice(key)[0], list(environment.arms))
        for key, quantity in convention.observations.items()
        if (quantity.kind in kinds if kinds else quantity.kind != "values")
    ]
    return {name for name in record.columns if any(p.fullmatch(name) for p in patterns)}


def _shows_encoders(sample: Sequence[Record], column: str) -> bool:
    try:
        table = np.vstack(
            [as_table(record, column) for record in sample if is_numeric(record, column)]
        )
    except (Unreadable, ValueError):
        return False
    return sum(map(_is_on_encoder_grid, table.T)) >= _FEWEST_ENCODERS


def _is_on_encoder_grid(values: Floats) -> bool:
    """Return whether the values are multiples of a step that no rounding of a number gives."""
    levels = np.unique(values[np.isfinite(values)])
    if len(levels) < _FEWEST_LEVELS:
        return False
    gaps = np.diff(levels)
    step = gaps.min()
    steps = gaps[gaps < _MOST_STEPS * step] / step
    # A steady ramp has even steps too, but visits each of its values only once.
    revisits = np.count_nonzero(np.diff(values)) > 1.2 * len(levels)
    is_coarse = step > 20 * FLOAT32_PRECISION * np.abs(levels).max()
    is_grid = len(steps) >= _FEWEST_LEVELS and np.mean(np.abs(steps - steps.round()) < 0.1) > 0.9
    exponents = np.log([step]) / np.log([10, 2])
    is_rounding = step < 0.5 and np.abs(exponents - exponents.round()).min() < 0.005
    return bool(revisits and is_coarse and is_grid and not is_rounding)


def _is_recognised(record: Record, convention: Convention, environment: ServoEnvironment) -> bool:
    try:
        episode = decode_servo(record, convention, environment, False)
    except Unreadable:
        return True  # and is reported as damaged
    except Unverifiable:
        return any(quantity.is_pose for quantity in convention.observations.values())
    if starts_at_home_but_for_signs(episode):
        return True
    from replay.backends.servo.replayer import ServoReplayer  # it imports MuJoCo

    try:
        replayer = ServoReplayer(episode)
    except (Unreadable, Unverifiable):
        return False
    # Poses beside joints that are only targets can be judged by nothing but the model.
    return replayer.is_recognised or replayer.steps_exactly or not replayer.log.measured_arms

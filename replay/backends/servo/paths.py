"""The paths of the arms in a log of joint targets, for the checks of its motion."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from replay.core.arrays import Floats
from replay.core.episode import FLOAT32_PRECISION, ArmPath, Signal
from replay.core.quantity import MOST_RADIANS, Quantity

_DRIVING_RAD = 0.002  # a change of the targets in one row
_COPIED_SHARE = 0.9  # of the rows


def arm_paths(
    signals: Sequence[Signal],
    commands: Mapping[Quantity, Signal],
    copies: Collection[Quantity],
    is_simulated: bool,
) -> Iterator[ArmPath]:
    """Yield the first column that logs each arm's joints, and each tool's position."""
    firsts = {s.quantity: s for s in reversed(signals) if not s.quantity.of_next_row}
    for quantity, signal in firsts.items():
        arm = quantity.of.removesuffix("_eef").removesuffix("_grasp")
        is_tool = quantity.kind == "position" and arm != quantity.of
        if not is_tool and (quantity.kind not in ("joints", "joint_targets") or arm == "lift"):
            continue
        if is_simulated and not is_tool and np.abs(signal.values).max() > MOST_RADIANS:
            continue  # in another unit, which the joints' ranges report
        joints = Quantity(kind="joints", of=arm)
        targets, command = firsts.get(joints.as_target()), commands.get(joints)
        logged = firsts.get(joints) or targets
        follows = logged is not None and (
            command is None or _is_copy(command.values, logged.values)
        )
        follows &= command is not None or targets is not None
        # Drive targets beside actions are a policy's, whose rows need not be evenly spaced.
        is_policy = joints not in (*firsts, *copies) and None not in (targets, command)
        if is_policy and not is_tool:
            continue
        is_driven = np.zeros(len(signal.values) - 1, bool)
        asked = targets or command
        if asked and is_simulated and signal.precision <= FLOAT32_PRECISION:
            values = asked.values if targets else np.vstack([asked.values[:1], asked.values])
            changes = np.abs(np.diff(values, axis=0)).max(axis=1)[: len(is_driven)]
            is_driven[: len(changes)] = changes > _DRIVING_RAD
        yield ArmPath(
            arm,
            signal,
            is_driven,
            follows,
            is_evenly_spaced=not is_policy,
            may_start_with_jump=is_simulated and not follows,
        )


def _is_copy(commands: Floats, logged: Floats) -> bool:
    """Return whether the commands are the logged values of their own row, or of the next."""
    rows = min(len(commands), len(logged) - 1)
    return commands.shape[1] == logged.shape[1] and any(
        np.isclose(commands[:rows], logged[lead : lead + rows], 0, 1e-6).all(axis=1).mean()
        > _COPIED_SHARE
        for lead in (0, 1)
    )

"""Inferring what a dataset of joint targets does not state, from a sample of its episodes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np

from replay.backends.base import Resolved
from replay.backends.servo.commands import holds_joints
from replay.backends.servo.decode import decode_servo
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.unpacking import Unpacker
from replay.conventions.rotations import PoseRules
from replay.conventions.schema import Convention
from replay.core.arrays import Floats
from replay.core.errors import Unreadable, Unverifiable
from replay.core.quantity import Quantity
from replay.formats.base import Record

_POSE_RULE_TEXTS = {
    "frame": "the tools' poses are in the {} frame",
    "rotation_6d": "rotation_6d holds a matrix's first two {}",
    "euler_axes": "Euler angles turn about {} axes",
}
LoggedValues = Mapping[Quantity, Floats]


@dataclass(frozen=True)
class ServoResolved(Resolved):
    # the convention's tables whose joints some episode fills
    tables_holding_joints: tuple[str, ...] = ()


def resolve_with_model(
    sample: Sequence[Record], stated: Convention, environment: ServoEnvironment
) -> ServoResolved:
    """Match the dataset's arms to the model's, and pick the pose rules that fit the joints."""
    convention = _best_pose_rules(sample, with_arms_of(environment, sample, stated), environment)
    assumed = describe_choices(convention.poses, stated.poses)
    return ServoResolved(convention, environment, assumed, {}, tables_with_joints(sample, stated))


def with_arms_of(
    environment: ServoEnvironment, sample: Sequence[Record], convention: Convention
) -> Convention:
    """Give the dataset's arms the environment's names, in order, if they share none."""
    arms = list(joint_counts(logged_values(sample, convention)))
    if len(arms) == len(environment.arms) and not set(arms) & set(environment.arms):
        return _renamed(convention, dict(zip(arms, environment.arms, strict=True)))
    return convention


def describe_choices(chosen: PoseRules, stated: PoseRules) -> tuple[str, ...]:
    """Return a note for `assumed` on each pose rule that was inferred and not stated."""
    return tuple(
        f"{text.format(getattr(chosen, key))}, judging by the joints"
        for key, text in _POSE_RULE_TEXTS.items()
        if getattr(chosen, key) != getattr(stated, key)
    )


def tables_with_joints(sample: Sequence[Record], convention: Convention) -> tuple[str, ...]:
    """Return which of `observations` and `actions` hold joint values in some sampled episode."""
    tables = set()
    for record, table in product(sample, ("observations", "actions")):
        with suppress(Unreadable, Unverifiable):
            if holds_joints(Unpacker(record, convention, getattr(convention, table), None).signals):
                tables.add(table)
    return tuple(sorted(tables))


def logged_values(sample: Sequence[Record], convention: Convention) -> list[LoggedValues]:
    """Return the observations of each episode that can be read."""
    logs: list[LoggedValues] = []
    for record in sample:
        with suppress(
            Unreadable, Unverifiable
        ):  # the error is reported when that episode is verified
            signals = Unpacker(record, convention, convention.observations, None).signals
            logs.append({s.quantity: s.values for s in signals if len(s.values)})
    return logs


def joint_counts(logs: Sequence[LoggedValues]) -> dict[str, int]:
    """Return the number of joints of each arm whose joints are logged."""
    return {
        quantity.of: values.shape[1]
        for log in logs
        for quantity, values in log.items()
        if quantity.kind == "joints" and quantity.of != "lift"
    }


def _renamed(convention: Convention, names: dict[str, str]) -> Convention:
    """Return the convention with its arms, and their tools, renamed."""
    names = names | {f"{old}_eef": f"{new}_eef" for old, new in names.items()}
    tables = {
        table: {
            key: quantity.model_copy(update={"of": names.get(quantity.of, quantity.of)})
            for key, quantity in getattr(convention, table).items()
        }
        for table in ("observations", "actions")
    }
    return convention.model_copy(update=tables)


def pose_rule_options(convention: Convention, frames: Sequence[str]) -> Iterator[Convention]:
    """Yield each way to fill what the convention leaves open, the likeliest first."""
    quantities = [*convention.observations.values(), *convention.actions.values()]
    encodings = {str(quantity.encoding)[:12] for quantity in quantities}
    has_poses = any(quantity.kind in ("pose", "position", "rotation") for quantity in quantities)
    options = {
        "frame": frames if has_poses else (),
        "rotation_6d": ("rows", "columns") if "rotation_6d" in encodings else (),
        "euler_axes": ("fixed", "moving") if "euler_angles" in encodings else (),
    }
    stated = convention.poses.model_dump(exclude_none=True)
    open_options = {
        key: choices for key, choices in options.items() if choices and key not in stated
    }
    for choice in product(*open_options.values()):
        rules = PoseRules.model_validate(stated | dict(zip(open_options, choice, strict=True)))
        yield convention.model_copy(update={"poses": rules})


def _best_pose_rules(
    sample: Sequence[Record], convention: Convention, environment: ServoEnvironment
) -> Convention:
    """Return the convention with the pose rules under which poses and joints agree best."""
    from replay.backends.servo.hidden_state import pose_misfit  # brings in MuJoCo

    # On a mobile base the world frame comes last: the base's unlogged pose lets it fit too easily.
    frames = ["base", "lift", "world"] if environment.mobile_base else ["world", "base", "lift"]
    frames = [frame for frame in frames if environment.lift or frame != "lift"]
    options = list(pose_rule_options(convention, frames))
    if len(options) == 1:
        return options[0]
    misfits = np.full((len(options), len(sample)), np.nan)
    for (row, option), (column, record) in product(enumerate(options), enumerate(sample)):
        with suppress(Unreadable, Unverifiable):
            misfits[row, column] = pose_misfit(decode_servo(record, option, environment, True))
    totals = np.nansum(misfits, axis=1) / len(sample)
    frame = options[int(np.argmax(totals <= 1.5 * totals.min() + 0.2))].poses.frame
    return options[
        int(np.where([r.poses.frame == frame for r in options], totals, np.inf).argmin())
    ]

"""What a LeRobot dataset leaves unsaid, decided once for all its episodes from a sample of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from replay.backends.environments import Environment, shipped_robots
from replay.backends.fitted.chain import Chain
from replay.backends.fitted.model import environment_of, environment_without_model
from replay.backends.fitted.solve import EXACT_M, ROUGHEST_M, Rows, fit_chain, moves_enough
from replay.backends.servo.commands import holds_joints
from replay.backends.servo.decode import decode_servo
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.unpacking import Unpacker
from replay.checks.without_model import MOST_RADIANS
from replay.conventions.lerobot import is_robosuite, lerobot_convention, of_usual_layout
from replay.conventions.modality import describe
from replay.conventions.rotations import PoseRules
from replay.conventions.schema import Convention
from replay.core.arrays import Floats
from replay.core.errors import Unreadable, Unverifiable
from replay.core.poses import Poses, odometry
from replay.core.quantity import Quantity
from replay.formats.base import Record

_FURTHEST_REACH_M = 4.0
_FEW_STARTS, _MANY_STARTS = 2, 20
_WORDS = {
    "frame": "the tools' poses are in the {} frame",
    "rotation_6d": "rotation_6d holds a matrix's first two {}",
    "euler_axes": "Euler angles turn about {} axes",
}
Logged = Mapping[Quantity, Floats]


@dataclass(frozen=True)
class Resolved:
    convention: Convention
    environment: Environment | None
    assumed: tuple[str, ...] = ()
    chains: Mapping[str, Chain] = field(default_factory=dict)
    why_no_model: str | None = None
    with_joints: tuple[str, ...] = ()  # the convention's tables whose joints are in use

    @property
    def convention_to_write(self) -> Convention:
        if not self.chains:
            return self.convention
        poses = self.convention.poses.model_copy(update={"frame": None})  # a fit takes any frame
        return self.convention.model_copy(update={"poses": poses})


def named_robot(convention: Convention) -> Environment | None:
    return shipped_robots().get(str(convention.recorder.env))


def check_described(record: Record) -> None:
    """Hold an episode's columns to the dataset's description of them, if it has one."""
    if record.attributes.get("modality") is not None:
        describe(record)


def resolve(
    sample: list[Record], fallback: Record, changes: Convention, chosen: Environment | None
) -> Resolved:
    """`fallback` stands in where no episode of the sample is whole."""
    sample = of_usual_layout(sample) or [fallback]
    convention = lerobot_convention(sample[0], changes, chosen)
    environment = chosen or named_robot(convention)
    resolved = Resolved(convention, environment)
    if not is_robosuite(convention, environment):
        robot = environment if isinstance(environment, ServoEnvironment) else None
        resolved = _by_the_joints(sample, convention, robot)
        resolved = replace(resolved, with_joints=_with_joints(sample, convention))
    if convention.poses.rotation_6d and not changes.poses.rotation_6d:
        said = _WORDS["rotation_6d"].format(convention.poses.rotation_6d)
        return replace(resolved, assumed=(f"{said}, as in {convention.preset}", *resolved.assumed))
    return resolved


def _by_the_joints(
    sample: Sequence[Record], convention: Convention, environment: ServoEnvironment | None
) -> Resolved:
    logs = _logs(sample, convention)
    arms = list(dict.fromkeys(q.of for log in logs for q in log if _is_arm(q)))
    if environment is None:
        resolved = _fit_robot(sample, convention, arms)
    else:
        if len(arms) == len(environment.arms) and not set(arms) & set(environment.arms):
            convention = _renamed(convention, dict(zip(arms, environment.arms, strict=True)))
        resolved = Resolved(_best_reading(sample, convention, environment), environment)
    chosen, stated = resolved.convention.poses.model_dump(), convention.poses.model_dump()
    assumed = [
        f"{words.format(chosen[key])}, judging by the joints"
        for key, words in _WORDS.items()
        if chosen[key] != stated[key] and (environment or key != "frame")
    ]
    return replace(resolved, assumed=(*assumed, *resolved.assumed))


def _with_joints(sample: Sequence[Record], convention: Convention) -> tuple[str, ...]:
    tables = set()
    for record, table in product(sample, ("observations", "actions")):
        with suppress(Unreadable):
            if holds_joints(Unpacker(record, convention, getattr(convention, table), None).signals):
                tables.add(table)
    return tuple(sorted(tables))


def _is_arm(quantity: Quantity) -> bool:
    return quantity.kind == "joints" and quantity.of != "lift"


def _logs(sample: Sequence[Record], convention: Convention) -> list[Logged]:
    logs: list[Logged] = []
    for record in sample:
        try:
            signals = Unpacker(record, convention, convention.observations, None).signals
        except Unreadable:
            continue  # it is reported when its own turn comes
        logs.append({signal.quantity: signal.values for signal in signals if len(signal.values)})
    return logs


def _renamed(convention: Convention, names: dict[str, str]) -> Convention:
    names = names | {f"{old}_eef": f"{new}_eef" for old, new in names.items()}
    tables = {
        table: {
            key: quantity.model_copy(update={"of": names.get(quantity.of, quantity.of)})
            for key, quantity in getattr(convention, table).items()
        }
        for table in ("observations", "actions")
    }
    return convention.model_copy(update=tables)


def _readings(convention: Convention, frames: Sequence[str]) -> Iterator[Convention]:
    """Each way to fill what the convention leaves open, the likeliest first."""
    quantities = [*convention.observations.values(), *convention.actions.values()]
    encodings = {str(quantity.encoding)[:12] for quantity in quantities}
    has_poses = any(quantity.kind in ("pose", "position", "rotation") for quantity in quantities)
    options = {
        "frame": frames if has_poses else (),
        "rotation_6d": ("rows", "columns") if "rotation_6d" in encodings else (),
        "euler_axes": ("fixed", "moving") if "euler_angles" in encodings else (),
    }
    stated = convention.poses.model_dump(exclude_none=True)
    open_options = {key: own for key, own in options.items() if own and key not in stated}
    for choice in product(*open_options.values()):
        rules = PoseRules.model_validate(stated | dict(zip(open_options, choice, strict=True)))
        yield convention.model_copy(update={"poses": rules})


def _best_reading(
    sample: Sequence[Record], convention: Convention, environment: ServoEnvironment
) -> Convention:
    from replay.backends.servo.hidden_state import pose_misfit  # brings in MuJoCo

    # On a mobile base the world frame comes last: the base's unlogged pose lets it fit too easily.
    frames = ["base", "lift", "world"] if environment.mobile_base else ["world", "base", "lift"]
    frames = [frame for frame in frames if environment.lift or frame != "lift"]
    readings = list(_readings(convention, frames))
    if len(readings) == 1:
        return readings[0]
    misfits = np.full((len(readings), len(sample)), np.nan)
    for (row, reading), (column, record) in product(enumerate(readings), enumerate(sample)):
        with suppress(Unreadable, Unverifiable):
            misfits[row, column] = pose_misfit(decode_servo(record, reading, environment, True))
    totals = np.nansum(misfits, axis=1) / len(sample)
    frame = readings[int(np.argmax(totals <= 1.5 * totals.min() + 0.2))].poses.frame
    return readings[
        int(np.where([r.poses.frame == frame for r in readings], totals, np.inf).argmin())
    ]


def _fit_robot(sample: Sequence[Record], convention: Convention, arms: list[str]) -> Resolved:
    rate_hz = convention.recorder.rate_hz or sample[0].rate_hz
    assert rate_hz is not None  # the reader refuses a dataset without one
    logs = _logs(sample, convention)
    counts = {q.of: values.shape[1] for log in logs for q, values in log.items() if _is_arm(q)}
    no_model = Resolved(convention, environment_without_model(counts or {"arm": 1}, rate_hz))
    drives = any(log[q].any() for log in logs for q in log if q.kind == "twist")

    best: tuple[float, Convention, dict[str, Chain]] | None = None
    readings = list(_readings(convention, ["base", "world"] if drives else ["base"]))
    # No start helps a wrong reading, so each gets a few before any gets many.
    for starts, reading in product((_FEW_STARTS, _MANY_STARTS), readings):
        if starts == _MANY_STARTS and best is not None and best[0] < ROUGHEST_M:
            break
        logs, is_carried = _logs(sample, reading), drives and reading.poses.frame == "world"
        rows = {arm: own for arm in arms if (own := _rows(logs, arm, is_carried, rate_hz))}
        if why := _why_unfit(rows):
            return replace(no_model, why_no_model=why)
        chains = {arm: fit_chain(own, starts) for arm, own in rows.items() if moves_enough(own)}
        noise_m = max(chain.noise_m for chain in chains.values())
        if best is None or noise_m < best[0]:
            best = noise_m, reading, chains
        if noise_m < EXACT_M:
            break
    assert best is not None
    noise_m, reading, chains = best
    if noise_m > ROUGHEST_M:
        why = (
            f"No chain of revolute joints explains the poses: the best misses by "
            f"{1000 * noise_m:.3g} mm. Either they depend on more than the joints, or their "
            "rotations are in another order than declared, or they disagree with the joints."
        )
        return replace(no_model, why_no_model=why)
    is_carried = drives and reading.poses.frame == "world"
    # The chain is fitted in whatever frame the poses have, which is then the model's world.
    rules = reading.poses.model_copy(update={"frame": "world"})
    fitted = tuple(
        f"{arm}'s kinematics were fitted to the dataset, and miss rows that the fit did not see by "
        f"{1000 * chain.noise_m:.2g} mm (median)"
        for arm, chain in chains.items()
    )
    carried = ("the poses are in the world frame, judging by the base's twist",) * is_carried
    environment = environment_of(chains, rate_hz, is_carried)
    return Resolved(
        reading.model_copy(update={"poses": rules}), environment, carried + fitted, chains
    )


def _rows(logs: list[Logged], arm: str, is_carried: bool, rate_hz: float) -> Rows | None:
    joints = Quantity(kind="joints", of=arm)
    pose = Quantity(kind="position", of=f"{arm}_eef"), Quantity(kind="rotation", of=f"{arm}_eef")
    episodes = []
    for log in (log for log in logs if {joints, *pose} <= set(log) and len(log[joints]) > 1):
        poses = Poses(*(log[part] for part in pose))
        if is_carried:
            base = Poses.planar(odometry(log[Quantity(kind="twist", of="base")], 1 / rate_hz))
            poses = base.inverse().then(poses)
        lift_m = log.get(Quantity(kind="joints", of="lift"), np.zeros((len(log[joints]), 1)))
        episodes.append((np.hstack([log[joints], lift_m]), poses))
    return Rows.joined(episodes) if episodes else None


def _why_unfit(rows: Mapping[str, Rows]) -> str | None:
    if not rows:
        return "No arm has both its joints and its tool's pose logged, to fit a model to."
    for arm, own in rows.items():
        if np.quantile(np.abs(own.inputs).max(axis=1), 0.5) > MOST_RADIANS:
            return f"The joints of {arm} are too large for radians. State their scale."
        if np.median(np.linalg.norm(own.poses.position_m, axis=1)) > _FURTHEST_REACH_M:
            return f"The positions of {arm} are too large for metres. State their scale."
    if not any(map(moves_enough, rows.values())):
        return "The joints move too little to fit a model to."
    return None

"""Fitting an unknown robot's kinematics to a sample of a dataset's episodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from replay.backends.fitted.chain import Chain
from replay.backends.fitted.model import environment_of, environment_without_model, save_environment
from replay.backends.fitted.solve import EXACT_M, ROUGHEST_M, Rows, fit_chain, moves_enough
from replay.backends.servo.resolve import (
    LoggedValues,
    ServoResolved,
    describe_choices,
    joint_counts,
    logged_values,
    pose_rule_options,
    tables_with_joints,
)
from replay.conventions.schema import Convention
from replay.core.poses import Poses, odometry
from replay.core.quantity import MOST_RADIANS, Quantity
from replay.formats.base import Record

_MAX_REACH_M = 4.0
_FEW_STARTS, _MANY_STARTS = 2, 20


@dataclass(frozen=True)
class FittedResolved(ServoResolved):
    """How a dataset is read, with the chain that was fitted to each arm."""

    chains: Mapping[str, Chain] = field(default_factory=dict)
    why_no_model: str | None = None

    @property
    def convention_to_write(self) -> Convention:
        if not self.chains:
            return self.convention
        poses = self.convention.poses.model_copy(update={"frame": None})  # a fit absorbs the frame
        return self.convention.model_copy(update={"poses": poses})

    @property
    def save_environment(self) -> Callable[[Path], None] | None:
        return partial(save_environment, self.environment) if self.chains else None


def fit_robot(sample: Sequence[Record], convention: Convention) -> FittedResolved:
    """Fit a chain to each arm, or else say why none fits."""
    rate_hz = convention.recorder.rate_hz or sample[0].rate_hz
    assert rate_hz is not None  # the reader refuses a dataset without one
    logs = logged_values(sample, convention)
    arms, tables_holding_joints = joint_counts(logs), tables_with_joints(sample, convention)
    placeholder = environment_without_model(arms or {"arm": 1}, rate_hz)
    no_model = FittedResolved(convention, placeholder, tables_holding_joints=tables_holding_joints)
    base_moves = any(log[q].any() for log in logs for q in log if q.kind == "twist")

    best: tuple[float, Convention, dict[str, Chain]] | None = None
    options = list(pose_rule_options(convention, ["base", "world"] if base_moves else ["base"]))
    # More starting guesses cannot rescue a wrong pose convention, so every option gets a few before
    # any gets many.
    for starts, option in product((_FEW_STARTS, _MANY_STARTS), options):
        if starts == _MANY_STARTS and best is not None and best[0] < ROUGHEST_M:
            break
        logs = logged_values(sample, option)
        has_mobile_base = base_moves and option.poses.frame == "world"
        rows = {
            arm: arm_rows
            for arm in arms
            if (arm_rows := _rows_to_fit(logs, arm, has_mobile_base, rate_hz))
        }
        if why := _why_cannot_fit(rows):
            return replace(no_model, why_no_model=why)
        chains = {
            arm: fit_chain(arm_rows, starts)
            for arm, arm_rows in rows.items()
            if moves_enough(arm_rows)
        }
        noise_m = max(chain.noise_m for chain in chains.values())
        if best is None or noise_m < best[0]:
            best = noise_m, option, chains
        if noise_m < EXACT_M:
            break
    assert best is not None
    noise_m, option, chains = best
    if noise_m > ROUGHEST_M:
        why = (
            f"No chain of revolute joints explains the poses: the best misses by "
            f"{1000 * noise_m:.3g} mm. Either they depend on more than the joints, or their "
            "rotations are in another order than declared, or they disagree with the joints."
        )
        return replace(no_model, why_no_model=why)
    has_mobile_base = base_moves and option.poses.frame == "world"
    # The chain is fitted in whatever frame the poses have, which is then the model's world.
    rules = option.poses.model_copy(update={"frame": "world"})
    fitted = tuple(
        f"{arm}'s kinematics were fitted to the dataset, and miss rows that the fit did not see by "
        f"{1000 * chain.noise_m:.2g} mm (median)"
        for arm, chain in chains.items()
    )
    assumed = describe_choices(rules, convention.poses.model_copy(update={"frame": "world"}))
    if has_mobile_base:
        assumed += ("the poses are in the world frame, judging by the base's twist",)
    environment = environment_of(chains, rate_hz, has_mobile_base)
    convention = option.model_copy(update={"poses": rules})
    return FittedResolved(convention, environment, assumed + fitted, tables_holding_joints, chains)


def _rows_to_fit(
    logs: list[LoggedValues], arm: str, has_mobile_base: bool, rate_hz: float
) -> Rows | None:
    """Return the arm's joints and poses from all episodes that log both, or None."""
    joints = Quantity(kind="joints", of=arm)
    pose = Quantity(kind="position", of=f"{arm}_eef"), Quantity(kind="rotation", of=f"{arm}_eef")
    episodes = []
    for log in (log for log in logs if {joints, *pose} <= set(log) and len(log[joints]) > 1):
        poses = Poses(*(log[part] for part in pose))
        if has_mobile_base:
            base = Poses.planar(odometry(log[Quantity(kind="twist", of="base")], 1 / rate_hz))
            poses = base.inverse().then(poses)
        lift_m = log.get(Quantity(kind="joints", of="lift"), np.zeros((len(log[joints]), 1)))
        episodes.append((np.hstack([log[joints], lift_m]), poses))
    return Rows.joined(episodes) if episodes else None


def _why_cannot_fit(rows: Mapping[str, Rows]) -> str | None:
    """Return why no chain can be fitted to these rows, or None if one can."""
    if not rows:
        return "No arm has both its joints and its tool's pose logged, to fit a model to."
    for arm, arm_rows in rows.items():
        if np.quantile(np.abs(arm_rows.inputs).max(axis=1), 0.5) > MOST_RADIANS:
            return f"The joints of {arm} are too large for radians. State their scale."
        if np.median(np.linalg.norm(arm_rows.poses.position_m, axis=1)) > _MAX_REACH_M:
            return f"The positions of {arm} are too large for metres. State their scale."
    if not any(map(moves_enough, rows.values())):
        return "The joints move too little to fit a model to."
    return None

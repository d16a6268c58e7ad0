"""Fitting a robot's kinematics to a sample, which also decides how its poses are stored."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from replay.backends.fitted.chain import Chain
from replay.backends.fitted.model import environment_of, environment_without_model
from replay.backends.fitted.solve import EXACT_M, ROUGHEST_M, Rows, fit_chain, moves_enough
from replay.backends.servo.decode import decode_servo
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.resolve import (
    LoggedValues,
    describe_choices,
    joint_counts,
    logged_values,
    pose_rule_options,
    resolve_with_model,
)
from replay.conventions.schema import Convention
from replay.core.errors import Unreadable, Unverifiable
from replay.core.poses import Poses, odometry
from replay.core.quantity import MOST_RADIANS, Quantity
from replay.formats.base import Record

_MAX_REACH_M = 4.0
_FEW_STARTS, _MANY_STARTS = 2, 20
_RETRIED_OPTIONS = 2


@dataclass(frozen=True)
class ChainFit:
    """The chain of each arm, and the convention under which they fit."""

    choice: int  # the index of that convention among those that were offered
    convention: Convention
    environment: ServoEnvironment
    assumed: tuple[str, ...] = ()
    chains: Mapping[str, Chain] = field(default_factory=dict)
    why_none: str | None = None
    poses_disagree: bool = False


class _Option(NamedTuple):
    """One way to read the poses, with the rows that it gives each arm."""

    choice: int
    convention: Convention
    has_mobile_base: bool
    rows: dict[str, Rows]

    def fitted(self, starts: int, to_beat_m: float) -> tuple[float, dict[str, Chain]]:
        """Return the worst arm's error, and the chains. It stops at an arm that fits too badly."""
        chains = {}
        for arm, rows in self.rows.items():
            if moves_enough(rows):
                chains[arm] = fit_chain(rows, starts)
                if chains[arm].noise_m > to_beat_m:
                    break
        return max(chain.noise_m for chain in chains.values()), chains


def fit_chains(
    sample: Sequence[Record], conventions: Sequence[Convention], rate_hz: float
) -> ChainFit:
    """Fit a chain to each arm under the convention that suits it best, or say why none fits."""
    options = [
        option
        for choice, convention in enumerate(conventions)
        for option in _options(sample, choice, convention, rate_hz)
    ]
    arms = joint_counts(logged_values(sample, conventions[0]))
    no_model = 0, conventions[0], environment_without_model(arms or {"arm": 1}, rate_hz)
    if not (usable := [option for option in options if not _why_cannot_fit(option.rows)]):
        return ChainFit(*no_model, why_none=_why_cannot_fit(options[0].rows))
    noise_m, option, chains = _best(usable)
    if noise_m > ROUGHEST_M:
        why = (
            f"No chain of revolute joints explains the poses: the best misses by "
            f"{1000 * noise_m:.3g} mm. Either they depend on more than the joints, or their "
            "rotations are in another order than declared, or they disagree with the joints."
        )
        return ChainFit(*no_model, why_none=why, poses_disagree=True)
    # The chain is fitted in whatever frame the poses have, which is then the model's world.
    rules = option.convention.poses.model_copy(update={"frame": "world"})
    stated = conventions[option.choice].poses.model_copy(update={"frame": "world"})
    assumed = describe_choices(rules, stated)
    if option.has_mobile_base:
        assumed += ("the poses are in the world frame, judging by the base's twist",)
    assumed += tuple(
        f"{arm}'s kinematics were fitted to the dataset, and miss rows that the fit did not see by "
        f"{1000 * chain.noise_m:.2g} mm (median)"
        for arm, chain in chains.items()
    )
    environment = environment_of(chains, rate_hz, option.has_mobile_base)
    convention = option.convention.model_copy(update={"poses": rules})
    return ChainFit(option.choice, convention, environment, assumed, chains)


def _options(
    sample: Sequence[Record], choice: int, convention: Convention, rate_hz: float
) -> list[_Option]:
    logs = logged_values(sample, convention)
    base_moves = any(log[q].any() for log in logs for q in log if q.kind == "twist")
    options = []
    for each in pose_rule_options(convention, ["base", "world"] if base_moves else ["base"]):
        logs, is_mobile = logged_values(sample, each), base_moves and each.poses.frame == "world"
        by_arm = {arm: _rows_to_fit(logs, arm, is_mobile, rate_hz) for arm in joint_counts(logs)}
        options.append(_Option(choice, each, is_mobile, {a: r for a, r in by_arm.items() if r}))
    return options


def _best(options: Sequence[_Option]) -> tuple[float, _Option, dict[str, Chain]]:
    """Return the best fit. More starts cannot rescue a wrong option, so few come first."""
    fits: list[tuple[float, _Option, dict[str, Chain]]] = []

    def attempt(candidates: Sequence[_Option], starts: int) -> None:
        for option in candidates:
            best_m = min((fit[0] for fit in fits), default=inf)
            if best_m < EXACT_M:
                return
            noise_m, chains = option.fitted(starts, min(best_m, ROUGHEST_M))
            fits.append((noise_m, option, chains))
        fits.sort(key=lambda fit: fit[0])

    attempt(options, _FEW_STARTS)
    if min(fit[0] for fit in fits) > ROUGHEST_M:
        attempt([option for _, option, _ in fits[:_RETRIED_OPTIONS]], _MANY_STARTS)
    return min(fits, key=lambda fit: fit[0])


def with_saved_chains(
    sample: Sequence[Record], conventions: Sequence[Convention], saved: ServoEnvironment
) -> ChainFit:
    """Choose the convention under which the poses agree best with a saved model."""
    from replay.backends.servo.hidden_state import pose_misfit  # it imports MuJoCo

    resolved = [resolve_with_model(sample, convention, saved) for convention in conventions]

    def misfit(choice: int) -> float:
        with suppress(Unreadable, Unverifiable):
            return pose_misfit(decode_servo(sample[0], resolved[choice].convention, saved, True))
        return inf

    choice = min(range(len(resolved)), key=misfit) if len(resolved) > 1 else 0
    return ChainFit(choice, resolved[choice].convention, saved, resolved[choice].assumed)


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
        if np.quantile(np.abs(arm_rows.inputs[:, :-1]).max(axis=1), 0.5) > MOST_RADIANS:
            return f"The joints of {arm} are too large for radians. State their scale."
        if np.median(np.linalg.norm(arm_rows.poses.position_m, axis=1)) > _MAX_REACH_M:
            return f"The positions of {arm} are too large for metres. State their scale."
    if not any(map(moves_enough, rows.values())):
        return "The joints move too little to fit a model to."
    return None

"""Estimating the rest pose of a fork of robosuite from a sample of its episodes.

The pose shows in two places. It pulls on the null space, which neither an action nor a force on the
tool disturbs (see `hidden_joints.py`), and it gives the controller its first goal.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from replay.backends.robosuite.arm_alone import without_objects
from replay.backends.robosuite.binding import BoundEpisode, bind
from replay.backends.robosuite.hidden_joints import ArmJacobian
from replay.backends.robosuite.simulator import HiddenState
from replay.core.arrays import Floats, Ints
from replay.core.errors import MissingScene

_FIRST_STEPS, _LATER_STEPS = 4, 12
_NOT_ZERO = 1e-12  # a rotation of exactly zero would keep the goal of another step
_EXACT_RAD = 3e-6  # in one step
_BETTER_FACTOR = 5.0
_PRIOR_RAD = 0.05  # how far the rest pose is expected to lie from the episodes' mean start
_FURTHEST_RAD = 0.4
# What the rest pose does to an episode's first steps, by how its recorder began.
_STARTS: tuple[dict[str, Any], ...] = (
    {"starts_from_rest_pose": True},
    {"keeps_rest_goal": True},
    {},
)


class _RestPoseSteps:
    """The first steps of an episode and some later ones, replayed without its objects."""

    def __init__(self, bound: BoundEpisode) -> None:
        if bound.episode.setup.has_objects:
            bound = bind(without_objects(bound.episode, MissingScene()))
        self._episode, self._simulator, log = bound
        layout = self._simulator.layout
        self._joints = layout.qpos_of(layout.arm_joints)
        later = np.linspace(_FIRST_STEPS, log.rows - 2, _LATER_STEPS).astype(int)
        self._steps = np.r_[:_FIRST_STEPS, later]
        self._qpos = log.reset_states.qpos
        self._starts = log.reset_states._replace(
            qpos=self._qpos[self._steps],
            qvel=log.states.qvel[self._steps],
            has_qvel=np.ones(layout.model.nv, bool),
        )
        self._actions = self._episode.actions[self._steps].copy()
        self._actions[_FIRST_STEPS:] += _NOT_ZERO
        self._weights = []
        for arm in layout.arms:
            kinematics, qpos = ArmJacobian(layout, arm), layout.qpos_of(arm.joints)
            rows = self._qpos[later + 1][:, qpos]
            weights = [kinematics.null_space_weights(kinematics.at(row)) for row in rows]
            self._weights.append((qpos, np.array(weights)))

    def errors_rad(self, rest_rad: Floats, start: dict[str, Any]) -> Floats:
        """Return the joints' errors on the first steps, and the null space's on the later."""
        rest_qpos, release = self._qpos[0].copy(), self._episode.setup.action_releases[0]
        rest_qpos[self._joints] = rest_rad
        hidden = HiddenState.at_rest(release, rest_qpos, len(self._weights))
        self._simulator.reset(self._starts.qpos[0], self._starts.qvel[0], replace(hidden, **start))
        errors = (
            self._simulator.play(self._actions, self._starts).qpos[1:] - self._qpos[self._steps + 1]
        )
        later = [
            (weights @ errors[_FIRST_STEPS:, qpos, None]).ravel() for qpos, weights in self._weights
        ]
        return np.concatenate([errors[:_FIRST_STEPS, self._joints].ravel(), *later])


def estimate_rest_pose(sample: Iterable[BoundEpisode]) -> tuple[float, ...] | None:
    """Return a rest pose for all arm joints, if it fits far better than any that is known."""
    usable = [bound for bound in sample if _is_usable(bound)]
    usable = [
        each for each in usable if each.episode.setup.robots == usable[0].episode.setup.robots
    ]
    if not usable:
        return None
    simulator, first_qpos = usable[0].simulator, usable[0].log.reset_states.qpos[0]
    default_rad = simulator.nominal_qpos(first_qpos)[_arm_qpos(usable[0])]
    starts_rad = np.array([each.log.reset_states.qpos[0, _arm_qpos(each)] for each in usable])
    mean_start_rad = starts_rad.mean(axis=0)
    if np.abs(mean_start_rad - default_rad).max() < _PRIOR_RAD:
        return None  # each episode's own fit reaches that far

    episodes = list(map(_RestPoseSteps, usable))
    known_rad = min(
        _typical(
            np.concatenate([e.errors_rad(r, start) for e, r in zip(episodes, rests, strict=True)])
        )
        for rests in ([default_rad] * len(episodes), starts_rad)
        for start in _STARTS
    )
    best_rad, estimate = known_rad / _BETTER_FACTOR, None
    for start in _STARTS:
        if best_rad > _EXACT_RAD:
            rest_rad, error_rad = _fit(episodes, mean_start_rad, start)
            if error_rad < best_rad:
                best_rad, estimate = error_rad, tuple(rest_rad.tolist())
    return estimate


def _fit(
    episodes: Sequence[_RestPoseSteps], near_rad: Floats, start: dict[str, Any]
) -> tuple[Floats, float]:
    """Return the rest pose that fits best, and the typical error that it leaves."""
    from scipy.optimize import least_squares  # slow to import

    # The unknowns start at 1, as the optimiser's steps are in proportion to their size.
    def errors_rad(offsets: Floats) -> Floats:
        return np.concatenate([each.errors_rad(near_rad + offsets - 1, start) for each in episodes])

    # Joint friction makes the errors flat nearby, so wide differences come first.
    offsets = np.ones(len(near_rad))
    for step_rad, scale in ((0.03, 1000), (1e-3, 30)):
        offsets = least_squares(
            lambda x: np.r_[errors_rad(x) / _EXACT_RAD, (x - 1) / _PRIOR_RAD],
            offsets,
            bounds=(1 - _FURTHEST_RAD, 1 + _FURTHEST_RAD),
            loss="soft_l1",
            f_scale=scale,
            diff_step=step_rad,
            max_nfev=10,
            ftol=0.01,
        ).x
    return near_rad + offsets - 1, _typical(errors_rad(offsets))


def _arm_qpos(bound: BoundEpisode) -> Ints:
    layout = bound.simulator.layout
    return layout.qpos_of(layout.arm_joints)


def _is_usable(bound: BoundEpisode) -> bool:
    episode, simulator, log = bound
    fits_actions = episode.actions.shape[1] == len(simulator.action_low)
    return (
        simulator.name == "compiled"
        and fits_actions
        and not log.solved_arms
        and log.rows > _FIRST_STEPS + 2
    )


def _typical(errors_rad: Floats) -> float:
    """Return a size that the few steps with a contact of the arm's links hardly change."""
    return float(np.quantile(np.abs(errors_rad), 0.75))

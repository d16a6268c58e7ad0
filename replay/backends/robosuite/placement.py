"""Working out where a robot stood, its rest pose, and how early its observations were sampled."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.robosuite.build import build_simulator
from replay.backends.robosuite.catalog import environment_for_task, robosuite_environments
from replay.backends.robosuite.environment import RobosuiteEnvironment
from replay.backends.robosuite.gauss_newton import solve_within_bounds
from replay.backends.robosuite.hidden_joints import follow_poses
from replay.backends.robosuite.logged_states import logged_poses, logged_states
from replay.backends.robosuite.mobile import KITCHEN_TASK
from replay.backends.robosuite.robots_only import robots_only_xml
from replay.backends.robosuite.sampling import LAGS
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import HiddenState
from replay.core.arrays import Floats
from replay.core.episode import Episode

_ARM, _TOOL = "robot0", "robot0_eef"
_SAME_BASE_M = 2e-3
_AT_REST_M, _NEAR_START_M = 0.06, 0.1  # reset noise and settling move the tool by a few centimetres
_REACH_M, _MOST_BASE_ERROR_M = 0.95, 0.4
_TRIED_STEPS, _SETTLING_STEPS = 32, 3
_MOVING_M = 1e-3  # in a step
# These are errors as shares of the motion: one that needs no better placement, one that a fitted
# base has to reach, which it cannot with faulty actions, and one that is put down to a contact.
_GOOD_SHARE, _FITTED_SHARE, _CONTACT_SHARE = 0.01, 0.03, 0.1
_LEAST_SHARE = 1e-4
_BETTER_FACTOR = 1.5


class RobotPlacement(NamedTuple):
    environment: RobosuiteEnvironment  # which gives the rest pose
    base_m: Floats
    is_known: bool = True  # it is recorded, measured, or that of a shipped scene


class PlacementFit(NamedTuple):
    """How well some steps replay under a placement, with the lag that suits it best."""

    placement: RobotPlacement
    pose_lag_steps: int
    error_share: float  # of a typical step's motion
    errors_m: Floats
    hidden: HiddenState


def place_robot(episode: Episode[RobosuiteSetup], is_unplaced: bool) -> Episode[RobosuiteSetup]:
    """Return the episode with its robot where it stood, and with the lag of its observations."""
    setup = episode.setup
    is_known = episode.states is not None and not is_unplaced
    if is_known or (trial := PlacementTrial.of(episode)) is None:
        return episode
    fit = trial.best() if is_unplaced else trial.as_recorded()
    environment, base_m, is_known = fit.placement
    setup = replace(
        setup, base_is_fitted=not is_known, joints_are_doubtful=not trial.is_established(fit)
    )
    if episode.states is None:
        setup = replace(setup, pose_lag_steps=fit.pose_lag_steps)
    if not is_unplaced:
        return replace(episode, setup=setup)
    assert setup.model_xml is not None
    xml = robots_only_xml(setup.model_xml, False, base_m.tolist())
    x_m, y_m, z_m = base_m.round(3) + 0.0
    return replace(
        episode,
        setup=replace(setup, environment=environment, model_xml=xml),
        assumed=(*episode.assumed, f"the robot's base is at ({x_m:g}, {y_m:g}, {z_m:g}) m"),
    )


class PlacementTrial:
    """Tries placements on the first moving steps of an episode whose scene holds only one arm."""

    def __init__(self, episode: Episode[RobosuiteSetup], logged_m: Floats) -> None:
        self._episode, self._logged_m = episode, logged_m
        self._simulator = build_simulator(episode.setup)[0]
        layout = self._layout = self._simulator.layout
        self._base = layout.model.body_rootid[layout.arms[0].hand_body]
        self._has_joints = episode.states is not None or any(
            s.quantity.of == _ARM and s.quantity.kind in ("joints", "joints_sin")
            for s in episode.signals
        )
        is_moving = np.linalg.norm(np.diff(logged_m, axis=0), axis=1) > _MOVING_M
        # An arm also moves as it settles after a reset, which shows little.
        is_moving &= episode.actions[: len(is_moving), :3].any(axis=1)
        first = max(int(is_moving.argmax()) - _SETTLING_STEPS, 0)
        self._rows = np.arange(episode.rows)[first : first + _TRIED_STEPS + 1]

    @classmethod
    def of(cls, episode: Episode[RobosuiteSetup]) -> "PlacementTrial | None":
        """Return a trial, or None unless the episode has one arm and logs its tool's pose."""
        poses = logged_poses(episode, _ARM, may_lack_rows=episode.states is not None)
        if poses is None or len(episode.setup.robots) > 1:
            return None
        trial = cls(episode, poses.position_m)
        return trial if trial._has_joints or trial._simulator.name == "compiled" else None

    def as_recorded(self) -> PlacementFit:
        base_m = self._layout.model.body_pos[self._base].copy()
        return self._try(RobotPlacement(self._episode.setup.environment, base_m))

    def likeliest(self) -> PlacementFit:
        """Return the fit of the likeliest placement. The robot must be at the origin."""
        if self._has_joints:
            return self._try(self._from_joints())
        near, others = self._candidates
        return self._try([*near, *others][0])

    def best(self) -> PlacementFit:
        """Return the fit of the placement that replays best, or else of the likeliest."""
        best = self.likeliest()
        if self._has_joints:
            return best
        near, others = self._candidates
        for placement in [*near, *others][1:]:
            # Contacts can explain a poor fit of a known placement under which the start is at rest.
            is_last_resort = bool(near) and not any(placement is each for each in near)
            if best.error_share > (_CONTACT_SHARE if is_last_resort else _GOOD_SHARE):
                fit = self._try(placement)
                best = fit if _BETTER_FACTOR * fit.error_share < best.error_share else best
        if best.error_share > _GOOD_SHARE and not self._episode.setup.is_in_base_frame:
            fit = self._fit_base(best)
            if fit.error_share < min(best.error_share / _BETTER_FACTOR, _FITTED_SHARE):
                return fit
        return best

    def is_established(self, fit: PlacementFit) -> bool:
        """Return whether the joints are beyond doubt: the steps fit, or the start is known."""
        is_known_start = fit.placement.is_known and self._from_rest_m(fit.placement) < _AT_REST_M
        return self._has_joints or is_known_start or fit.error_share < _FITTED_SHARE

    def _known(self) -> Iterator[RobotPlacement]:
        """Yield the bases of the shipped scenes, each with its rest pose."""
        own = self._episode.setup.environment
        if self._episode.setup.is_in_base_frame:
            yield from (
                RobotPlacement(e, np.zeros(3)) for e in (environment_for_task(KITCHEN_TASK), own)
            )
            return
        for shipped in robosuite_environments():
            gives_rest_pose = shipped.panda_rest_rad and not own.panda_rest_rad
            for base_m in shipped.panda_bases_m:
                yield RobotPlacement(shipped if gives_rest_pose else own, np.array(base_m))

    @cached_property
    def _candidates(self) -> tuple[list[RobotPlacement], list[RobotPlacement]]:
        """Return the placements under which the episode starts near rest, and others in reach."""
        known = sorted(self._known(), key=self._from_rest_m)
        if self._episode.setup.is_in_base_frame:
            return known, []
        near = [placement for placement in known if self._from_rest_m(placement) < _NEAR_START_M]
        reaching = [
            placement
            for placement in known[len(near) :]
            if np.linalg.norm(self._logged_m - placement.base_m, axis=1).max() < _REACH_M
        ]
        environments = {placement.environment.name: placement.environment for placement in known}
        return near, [*reaching, *map(self._starting_at_rest, environments.values())]

    def _from_rest_m(self, placement: RobotPlacement) -> float:
        """Return how far from its rest pose the tool starts."""
        at_rest = self._starting_at_rest(placement.environment)
        return float(np.linalg.norm(placement.base_m - at_rest.base_m))

    def _rest_qpos(self, environment: RobosuiteEnvironment) -> Floats:
        qpos = self._simulator.nominal_qpos(self._layout.model.qpos0)
        if rest_rad := replace(self._episode.setup, environment=environment).rest_rad:
            qpos[self._layout.qpos_of(self._layout.arm_joints)] = rest_rad
        return qpos

    def _starting_at_rest(self, environment: RobosuiteEnvironment) -> RobotPlacement:
        """Return the placement under which the episode starts in the rest pose."""
        qpos = self._rest_qpos(environment)[None]
        tool_m = Kinematics(self._layout, qpos, 0 * qpos).position_m(_TOOL)[0]
        tool_m = tool_m - self._layout.model.body_pos[self._base]
        return RobotPlacement(environment, self._logged_m[0] - tool_m, is_known=False)

    @cached_property
    def _tool_offsets_m(self) -> Floats:
        """Return the logged tool minus that of the logged joints, by row, for lags of 0 and 1."""
        states = logged_states(self._episode, self._simulator)[0]
        qvel = states.qvel
        if not states.has_qvel.all():
            qvel = np.gradient(states.qpos, 1 / self._episode.setup.rate_hz, axis=0)
        kinematics = Kinematics(self._layout, states.qpos, qvel)
        return self._logged_m - np.array([kinematics.earlier(n).position_m(_TOOL) for n in (0, 1)])

    @cached_property
    def _poses_follow_joints(self) -> bool:
        """Return whether the poses were sampled a physics step before the joints."""
        steps_m = np.abs(np.diff(self._tool_offsets_m, axis=1))
        return bool(np.nansum(steps_m, axis=(1, 2)).argmin())

    def _from_joints(self) -> RobotPlacement:
        """Return the base that puts the logged joints' tool at its logged positions."""
        base_m = np.nanmedian(self._tool_offsets_m[int(self._poses_follow_joints)], axis=0)
        same = (p for p in self._known() if np.linalg.norm(p.base_m - base_m) < _SAME_BASE_M)
        return next(same, RobotPlacement(self._episode.setup.environment, base_m))

    def _fit_base(self, start: PlacementFit) -> PlacementFit:
        def moved(offset_m: Floats) -> PlacementFit:
            if not offset_m.any():
                return start
            base_m = start.placement.base_m + offset_m
            return self._replay(
                start.placement._replace(base_m=base_m, is_known=False), start.hidden
            )

        # The few steps in contact must not outweigh the others.
        sizes_m = np.linalg.norm(start.errors_m, axis=1, keepdims=True)
        weights = 1 / np.maximum(sizes_m, np.median(sizes_m) + 1e-9)
        offset_m = solve_within_bounds(
            lambda offset_m: (weights * moved(offset_m).errors_m).ravel(),
            np.full(3, _MOST_BASE_ERROR_M),
            tolerance=0.05,
            nudge=0.003,
            promised_share=0.85,
        )
        return moved(offset_m)

    def _try(self, placement: RobotPlacement) -> PlacementFit:
        """Return the best fit over the rotation goals that the controller may have held."""
        releases = self._episode.setup.action_releases
        first = HiddenState.at_rest(releases[0], self._rest_qpos(placement.environment), 1)
        guesses = [first]
        if not self._episode.rows_at(self._rows).actions[:, 3:6].any(axis=1).all():
            # Up to robosuite 1.4, a rotation action of zero keeps the goal.
            older = [release for release in releases if not release.composite][:1]
            other_family = [r for r in releases if r.composite != releases[0].composite][:1]
            guesses += [replace(first, release=r, keeps_rest_goal=True) for r in older]
            guesses += [replace(first, release=release) for release in other_family]
        fits = []
        for hidden in guesses:
            fits.append(self._replay(placement, hidden))
            if fits[-1].error_share < _GOOD_SHARE:
                break
        return min(fits, key=lambda fit: fit.error_share)

    def _replay(self, placement: RobotPlacement, hidden: HiddenState) -> PlacementFit:
        """Replay the steps one at a time, and choose the lag."""
        lags = [lag.poses for lag in LAGS]
        if self._has_joints:
            lags = lags[1:] if self._poses_follow_joints else lags[:1]
        before_m = self._layout.model.body_pos[self._base].copy()
        self._layout.model.body_pos[self._base] = placement.base_m
        run = self._one_step(hidden, lags[0])
        errors_m = run.earlier(lags[0]).position_m(_TOOL) - self._logged_m[self._rows]
        lag_step_m = run.position_m(_TOOL) - run.earlier(1).position_m(_TOOL)
        self._layout.model.body_pos[self._base] = before_m

        # A longer lag shortens a step by what the tool gains in speed during it.
        kept = slice(min(_SETTLING_STEPS, len(self._rows) - 2), None)
        by_lag_m = [
            np.nan_to_num(errors_m[1:] - (lag - lags[0]) * np.diff(lag_step_m, axis=0))[kept]
            for lag in lags
        ]
        motion_m = np.linalg.norm(np.diff(self._logged_m[self._rows], axis=0), axis=1)[kept]
        shares = np.linalg.norm(by_lag_m, axis=2) / np.fmax(motion_m, _MOVING_M)
        index = int(np.minimum(shares, _CONTACT_SHARE).mean(axis=1).argmin())
        # The mean is geometric, because some of the steps may be in contact.
        share = float(np.exp(np.log(shares[index] + _LEAST_SHARE).mean()))
        return PlacementFit(placement, lags[index], share, by_lag_m[index], hidden)

    def _one_step(self, hidden: HiddenState, lag_steps: int) -> Kinematics:
        simulator, layout = self._simulator, self._layout
        window = self._episode.rows_at(self._rows)
        actions = window.actions
        if actions.shape[1] != len(simulator.action_low):  # that is reported later
            actions = np.zeros((len(actions), len(simulator.action_low)))
        if not self._has_joints and (poses := logged_poses(window, _ARM)):
            lag_s = lag_steps * layout.model.opt.timestep
            return follow_poses(simulator, {_ARM: poses}, actions, hidden, lag_s)[1]
        states = logged_states(window, simulator)[0]
        simulator.reset(states.qpos[0], states.qvel[0], hidden)
        run = simulator.play(actions[: len(self._rows) - 1], states)
        return Kinematics(layout, run.qpos, run.qvel)

"""Building a replayer, with what one episode leaves open decided once for its whole dataset."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.robosuite.action_copies import POSE_ACTION_WIDTH
from replay.backends.robosuite.binding import BoundEpisode, bind
from replay.backends.robosuite.build import with_live_masses
from replay.backends.robosuite.controllers import arm_configs, takes_poses
from replay.backends.robosuite.environment import Release
from replay.backends.robosuite.mobile import MOBILE_ACTION_WIDTH
from replay.backends.robosuite.replayer import RobosuiteReplayer
from replay.backends.robosuite.rest_pose import estimate_rest_pose
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import HiddenState
from replay.conventions import rotations
from replay.core import quaternions
from replay.core.episode import Episode
from replay.core.errors import Unreadable, Unverifiable

_EXACT_RAD, _CLEARLY = 1e-7, 10.0
_FIRST_ROWS = 24  # enough to place a robot, and to fit its hidden state
_COMPARED_ROWS, _GRIPPER_MEMORY_STEPS = 300, 10
_FINGER_NOISE_M, _DECISIVE_MISSES = 2e-4, 4
_TURNED_RAD, _EXACT_BASE_M = 0.01, 1e-6


def make_robosuite_replayer(episode: Episode[RobosuiteSetup]) -> RobosuiteReplayer:
    """Return a replayer with the release, the rest pose and the masses that fit the log."""
    replayer = RobosuiteReplayer(bind(episode))
    # A later try starts from the bound episode, so that its robot is not placed again.
    episode = replayer.episode

    def retry(note: str | None = None, **changes: Any) -> RobosuiteReplayer:
        assumed = (*replayer.episode.assumed, *filter(None, [note]))
        setup = replace(replayer.episode.setup, **changes)
        return RobosuiteReplayer(bind(replace(replayer.episode, setup=setup, assumed=assumed)))

    likeliest, *others = releases = episode.setup.action_releases
    if others and not replayer.fit.release_is_certain:
        is_open = episode.setup.release_is_guessed and not episode.setup.has_objects
        release = episode.sample(_best_release if is_open else _exact_release)
        if release is not None and release.composite != replayer.fit.hidden.release.composite:
            note = f"the actions are those of robosuite {release.name}, as in other episodes"
            reordered = (release, *(other for other in releases if other != release))
            replayer = retry(note if release != likeliest else None, action_releases=reordered)
    if not replayer.fit.has_default_rest_pose and replayer.log.measured_arms:
        rest_rad = episode.sample(_rest_pose_of)
        if rest_rad is not None and len(rest_rad) == len(replayer.simulator.layout.arm_joints):
            replayer = retry(estimated_rest_rad=rest_rad)
    if (error_m := _turned_base_error_m(replayer)) > _EXACT_BASE_M:
        note = "the base's action is turned with its yaw, as in robosuite after 1.5.2"
        other = retry(note, turns_base_action_with_yaw=True)
        replayer = other if _turned_base_error_m(other) < error_m else replayer
    if replayer.fit.misfit_rad > _EXACT_RAD and (moved := _with_first_goal_moved(replayer)):
        other = RobosuiteReplayer(bind(moved))
        replayer = other if _CLEARLY * other.fit.misfit_rad < replayer.fit.misfit_rad else replayer
    if replayer.fit.misfit_rad > _EXACT_RAD and (live := with_live_masses(replayer.episode.setup)):
        note = "visual geoms have no mass, as before the XML was saved"
        other = retry(note, model_xml=live.model_xml)
        return other if other.fit.misfit_rad < replayer.fit.misfit_rad else replayer
    return replayer


def _with_first_goal_moved(replayer: RobosuiteReplayer) -> Episode[RobosuiteSetup] | None:
    """Return an episode of absolute poses with its first goal as the recorder's deltas set it.

    A controller that was just built adds the first delta to its rest pose. A converter adds it to
    the logged pose.
    """
    episode, simulator, states = replayer.episode, replayer.simulator, replayer.log.states
    configs = [c for each in episode.setup.controllers for c in arm_configs(each).values()]
    is_absolute = all(map(takes_poses, configs))
    if not is_absolute or episode.actions.shape[1] != POSE_ACTION_WIDTH * len(states.layout.arms):
        return None
    rest = Kinematics(states.layout, simulator.nominal_qpos(states.qpos[0])[None], states.qvel[:1])
    actions = episode.actions.copy()
    for arm, goal in zip(states.layout.arms, actions[0].reshape(-1, 1, 7), strict=True):
        logged, at_rest = (each.poses(f"{arm.name}_eef_site") for each in (states, rest))
        goal[:, :3] += at_rest.position_m - logged.position_m[0]
        back = quaternions.multiply(quaternions.inverse(logged[1][:1]), at_rest[1])
        wxyz = quaternions.multiply(rotations.decode(goal[:, 3:6], "axis_angle"), back)
        goal[:, 3:6] = rotations.encode(wxyz, "axis_angle")
    note = "the first goal counts from the robot's rest pose, as the delta that it was made of did"
    return replace(episode, actions=actions, assumed=(*episode.assumed, note))


def _bound(sample: Iterable[Episode[RobosuiteSetup]]) -> Iterator[BoundEpisode]:
    for episode in sample:
        with suppress(Unreadable, Unverifiable):  # reported when that episode is verified
            yield bind(episode)


def _exact_release(sample: Iterable[Episode[RobosuiteSetup]]) -> Release | None:
    """Return the release of the first episode whose fingers leave no doubt about it."""
    for bound in _bound(
        episode.rows_at(np.arange(episode.rows)[:_FIRST_ROWS]) for episode in sample
    ):
        with suppress(Unreadable, Unverifiable):
            if (fit := RobosuiteReplayer(bound).fit).release_is_certain:
                return fit.hidden.release
    return None


def _best_release(sample: Iterable[Episode[RobosuiteSetup]]) -> Release | None:
    """Return the family of releases whose fingers fit clearly best, where nothing states one."""
    starts = (episode.rows_at(np.arange(episode.rows)[:_COMPARED_ROWS]) for episode in sample)
    for bound in _bound(starts):
        episode, simulator, _ = bound
        by_family = {each.composite: each for each in reversed(episode.setup.action_releases)}
        if len(by_family) == 2 and episode.actions.shape[1] == len(simulator.action_low):
            misses = {release: _finger_misses(bound, release) for release in by_family.values()}
            if np.ptp(list(misses.values())) >= _DECISIVE_MISSES:
                return min(misses, key=misses.__getitem__)
    return None


def _finger_misses(bound: BoundEpisode, release: Release) -> int:
    """Return how often a finger misses the log, once the gripper's first command is forgotten."""
    episode, simulator, log = bound
    layout, logged = simulator.layout, log.reset_states
    fingers = np.concatenate([arm.fingers for arm in layout.arms])
    hidden = HiddenState.at_rest(release, simulator.nominal_qpos(logged.qpos[0]), len(layout.arms))
    simulator.reset(logged.qpos[0], logged.qvel[0], hidden)
    run = simulator.play(episode.actions[: log.rows - 1], logged)
    lag_m = (logged.qpos_lag_s * run.qvel)[:, layout.dofs_of(fingers)]
    errors_m = np.abs((run.qpos - logged.qpos)[:, layout.qpos_of(fingers)] - lag_m)
    return int((errors_m[_GRIPPER_MEMORY_STEPS:] > _FINGER_NOISE_M).sum())


def _rest_pose_of(sample: Iterable[Episode[RobosuiteSetup]]) -> tuple[float, ...] | None:
    return estimate_rest_pose(_bound(sample))


def _turned_base_error_m(replayer: RobosuiteReplayer) -> float:
    """Return the mean open-loop error of a mobile base that has turned, and 0 for any other."""
    layout, actions = replayer.simulator.layout, replayer.episode.actions
    base = layout.mobile_bases.get(0)
    if base is None or actions.shape[1] != MOBILE_ACTION_WIDTH or layout.model.jnt_axis[base[0], 1]:
        return 0.0
    x_y_yaw = replayer.log.states.qpos[:, layout.qpos_of(base)]
    if not np.abs(x_y_yaw[:, 2]).max() > _TURNED_RAD:
        return 0.0
    replayer.reset()
    reached = replayer.simulator.play(actions[: len(x_y_yaw) - 1]).qpos[:, layout.qpos_of(base)]
    return float(np.abs(reached - x_y_yaw[: len(reached)])[:, :2].mean())

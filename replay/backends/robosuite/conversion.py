"""Converting OSC actions to absolute poses, to deltas or to joint targets, and to another rate."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from replay.backends.actions import ActionForm, ConvertedActions, Target
from replay.backends.following import LoggedPath, Motion
from replay.backends.physics.simulator import ResetStates
from replay.backends.robosuite.build import build_simulator
from replay.backends.robosuite.catalog import robosuite_facts
from replay.backends.robosuite.compiled import CompiledSimulator, OscConfig
from replay.backends.robosuite.controllers import arm_configs
from replay.backends.robosuite.dataset_fit import make_robosuite_replayer
from replay.backends.robosuite.replayer import RobosuiteReplayer, ignore_parked_objects
from replay.backends.robosuite.restate import with_controllers
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.conventions.columns import as_table
from replay.conventions.schema import Columns
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.core.errors import Unverifiable
from replay.formats.base import MetadataUpdate, Record

_REACH, _REACH_RAD = 3.0, 1.5  # how far a solved delta, or a joint's target, may lead the arm
_JOINT_LIMIT_RAD = 2 * np.pi
_ROUNDING = 1e-4  # of a delta, after it was stored as a pose in float32
_DEFAULTS = {"impedance_mode": "fixed", "interpolation": None, "ramp_ratio": 0.2}


def convert(
    episode: Episode[RobosuiteSetup], record: Record, columns: Columns, target: Target
) -> ConvertedActions:
    replayer = make_robosuite_replayer(episode)
    _check(replayer, record, columns)
    setup, motion = replayer.episode.setup, None
    rate_hz = target.other_rate_hz(setup.rate_hz)
    if rate_hz or target.form == "joints":
        motion = _solved(replayer, target.form, rate_hz or setup.rate_hz)
        actions = motion.actions
    else:
        arms = [arm for each in setup.controllers for arm in arm_configs(each).values()]
        if all(arm.get("input_type", "delta") == target.form for arm in arms):
            raise Unverifiable(f"The actions are in the form '{target.form}' already.")
        replayer.reset()
        simulator, played = cast(CompiledSimulator, replayer.simulator), replayer.episode.actions
        actions = _in_form(simulator.goals(played, replayer.log.reset_states), played, target.form)
    is_delta = target.form == "delta"
    largest = np.abs(actions[:, _arm_indices(replayer, False)]).max() - _ROUNDING if is_delta else 1
    if columns.gripper_is_opening:
        actions = np.hstack([actions[:, :-1], (1 - actions[:, -1:]) / 2])
    stated = replace(setup, model_xml=None, rate_hz=rate_hz or setup.rate_hz)
    restate = partial(_restate, stated, target.form)
    return ConvertedActions({columns.actions: actions}, motion, float(largest), restate)


def _check(replayer: RobosuiteReplayer, record: Record, columns: Columns) -> None:
    episode = replayer.episode
    is_whole = not columns.action_parts and not episode.setup.is_in_base_frame
    if replayer.simulator.name != "compiled" or not is_whole:
        raise Unverifiable("Only the OSC actions of arms on a fixed base can be converted.")
    if episode.setup.idle_actions_filtered:
        raise Unverifiable("Its idle actions were filtered out, and other actions cannot be idle.")
    if len(episode.actions) < len(as_table(record, columns.actions)) - 1 or episode.first_row:
        raise Unverifiable("No state is logged before its first action.")


def _controllers(setup: RobosuiteSetup, form: ActionForm, limit: float) -> tuple[Any, ...]:
    """Return the robots' controllers for the new actions. Deltas may reach `limit`."""

    def converted(stated: dict[str, Any]) -> dict[str, Any]:
        config = OscConfig.model_validate(stated)
        count = 6 if config.type == "OSC_POSE" else 3
        if form == "joints":
            return _DEFAULTS | {
                "type": "JOINT_POSITION",
                "input_type": "absolute",
                "input_min": -_JOINT_LIMIT_RAD,
                "input_max": _JOINT_LIMIT_RAD,
                "kp": float(config.per_axis("kp", 6)[0]),
                "damping_ratio": 1,
                "gripper": stated["gripper"],
            }
        arm = _DEFAULTS | dict(config) | stated | {"input_type": form}
        if form == "delta":
            units = (
                config.per_axis("output_max", count) - config.per_axis("output_min", count)
            ) / 2
            most = (limit * units).round(12)
            arm |= {"input_min": -limit, "input_max": limit}
            arm |= {"output_min": (-most).tolist(), "output_max": most.tolist()}
        return arm

    return tuple(
        each
        | {
            "body_parts": each["body_parts"]
            | {s: converted(c) for s, c in arm_configs(each).items()}
        }
        for each in setup.controllers
    )


def _restate(setup: RobosuiteSetup, form: ActionForm, limit: float) -> MetadataUpdate:
    return partial(
        with_controllers, setup=replace(setup, controllers=_controllers(setup, form, limit))
    )


def _in_form(goals: Any, actions: Floats, form: ActionForm) -> Floats:
    """Return the actions that set the same goals. `goals` holds `osc.ARM` records by step."""
    actions = actions.copy()
    for arm in goals.T:
        first, count = arm["first_action"][0], arm["action_count"][0]
        position_m, wxyz = arm["goal_position_m"], quaternions.from_matrix(arm["goal_rotation"])
        if form == "absolute":
            values = np.hstack([position_m, _continuous_vectors(wxyz)])
        else:
            to_frame = arm["frame_to_world"].transpose(0, 2, 1)
            tool_m = (to_frame @ (arm["position_m"] - arm["frame_position_m"])[..., None])[..., 0]
            tool_wxyz = quaternions.from_matrix(to_frame @ arm["rotation"])
            values = np.hstack([position_m - tool_m, quaternions.turn_between_rad(tool_wxyz, wxyz)])
            values[:, :count] /= np.diff(arm["output_range"][0, :count])[:, 0] / 2
            if arm["keeps_rotation_goal"][0]:  # for which a rotation of zero then stands
                values[1:, 3:][(wxyz[1:] == wxyz[:-1]).all(axis=1)] = 0
        actions[:, first : first + count] = values[:, :count]
    return actions


def _continuous_vectors(wxyz: Floats) -> Floats:
    """Return axis-angle vectors that do not jump at half a turn, where a downward tool lies."""
    is_flipped = np.r_[
        wxyz[0, np.abs(wxyz[0]).argmax()] < 0, (wxyz[1:] * wxyz[:-1]).sum(axis=1) < 0
    ]
    return quaternions.to_rotation_vector(wxyz * np.where(is_flipped.cumsum() % 2, -1, 1)[:, None])


def _arm_indices(replayer: RobosuiteReplayer, of_joints: bool) -> Any:
    """Return where the arms' numbers lie in an action: that of OSC, or that of joint targets."""
    is_arm: list[bool] = []
    for arm, each in zip(
        replayer.simulator.layout.arms, replayer.episode.setup.controllers, strict=True
    ):
        count = 6 if arm_configs(each)[arm.side]["type"] == "OSC_POSE" else 3
        is_arm += [True] * (len(arm.joints) if of_joints else count) + [False] * bool(
            len(arm.fingers)
        )
    return np.array(is_arm)


def _solved(replayer: RobosuiteReplayer, form: ActionForm, rate_hz: float) -> Motion:
    """Solve for joint targets or for deltas. Absolute poses are then made of the deltas."""
    setup, log, hidden = replayer.episode.setup, replayer.log, replayer.fit.hidden
    layout, is_joints = replayer.simulator.layout, form == "joints"
    steps = 1 / rate_hz / layout.model.opt.timestep
    if rate_hz != setup.rate_hz and abs(steps - round(steps)) > 1e-2:
        near_hz = (
            1 / (max(n, 1) * layout.model.opt.timestep) for n in (np.ceil(steps), steps // 1)
        )
        raise Unverifiable(
            f"robosuite takes a whole number of physics steps for an action, which {rate_hz:g} Hz "
            "does not give. The nearest rates are {:.6g} and {:.6g} Hz.".format(*near_hz)
        )
    if is_joints:  # which only the newest release can play
        newest = robosuite_facts().releases[-1]
        hidden = replace(hidden, release=newest, native_collisions=newest.native_collisions)
        hidden = replace(hidden, starts_from_rest_pose=False)

    def started(own_form: ActionForm) -> CompiledSimulator:
        controllers = _controllers(setup, own_form, 2 * _REACH)
        simulator = build_simulator(replace(setup, controllers=controllers, rate_hz=rate_hz))[0]
        ignore_parked_objects(simulator.layout.model, log.parked)
        simulator.reset(log.reset_states.qpos[0], log.reset_states.qvel[0], hidden)
        return cast(CompiledSimulator, simulator)

    path = LoggedPath(replayer, rate_hz)
    was_arm, is_arm = (_arm_indices(replayer, each) for each in (False, is_joints))
    next_rad = path.states.qpos[1:, layout.qpos_of(layout.arm_joints)]

    def first_guesses(old: Floats) -> Floats:
        guesses = np.empty((len(old), len(is_arm)))
        # A rotation of exactly zero would keep the last goal.
        guesses[:, is_arm], guesses[:, ~is_arm] = next_rad if is_joints else 1e-6, old[:, ~was_arm]
        return guesses

    simulator = started("joints" if is_joints else "delta")
    reach = _REACH_RAD if is_joints else _REACH
    motion = path.follow(
        simulator, first_guesses, np.flatnonzero(is_arm), by_pose=not is_joints, reach=reach
    )
    if form == "absolute":
        states = ResetStates.none(layout.model)._replace(
            qpos=motion.states.qpos, qvel=motion.states.qvel
        )
        states.has_qpos[:] = states.has_qvel[:] = True
        poses = _in_form(started("delta").goals(motion.actions, states), motion.actions, form)
        motion = path.motion(poses, started(form))
    for item in log.parked:  # which would fall for ever, as nothing collides with them
        qpos, dof = layout.qpos_of([item.joint])[0], layout.dofs_of([item.joint])[0]
        motion.states.qpos[:, qpos : qpos + 7] = motion.states.qpos[0, qpos : qpos + 7]
        motion.states.qvel[:, dof : dof + 6] = 0
    return motion

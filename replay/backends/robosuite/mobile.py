"""RoboCasa's Panda on a mobile base, in the forms that its datasets have."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from replay.backends.robosuite.catalog import release_named
from replay.backends.robosuite.controllers import arm_configs
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.core.arrays import Floats
from replay.core.episode import Episode

# An action holds the arm's numbers, then three for the base, one for the torso, and a mode.
ARM_ACTION_WIDTH, MOBILE_ACTION_WIDTH = 7, 12
_OPTIONS, _ORDER = "composite_controller_specific_configs", "body_part_ordering"
_ROBOCASA_ORDER = ["right", "right_gripper", "base", "torso"]
KITCHEN_TASK = "Kitchen"  # of the shipped environment for RoboCasa
_BASE_FRAME = "robot0_base"
_BASE_CONTROLLERS = {
    "torso": {"type": "JOINT_POSITION", "interpolation": "null", "kp": 2000},
    "base": {"type": "JOINT_VELOCITY", "interpolation": "null"},
}


def with_current_names(setup: RobosuiteSetup, assumed: list[str]) -> RobosuiteSetup:
    """Restate a PandaMobile of 2024, from the branch that became robosuite 1.5, as 1.5 has it."""
    if setup.robots != ("PandaMobile",):
        return setup
    assumed.append("the PandaMobile is robosuite 1.5's PandaOmron, with its controllers")
    release, controller = release_named("1.5"), setup.controllers[0]
    if not setup.release.composite:
        arm = arm_configs(controller).get("right", {}) | {"input_ref_frame": "base"}
        controller = _on_mobile_base(arm)
    return replace(
        setup,
        robots=("PandaOmron",),
        release=release,
        action_releases=(release,),
        controllers=(controller,),
        model_xml=setup.model_xml and re.sub(r'"base(\d+)_', r'"mobilebase\1_', setup.model_xml),
    )


def with_action_order(
    setup: RobosuiteSetup, actions: Floats, is_known: bool, assumed: list[str]
) -> RobosuiteSetup:
    """Give the controller RoboCasa's order of parts, which its files do not state.

    robosuite's own order has the torso where RoboCasa has the gripper, whose action is -1 or 1.
    """
    if setup.robots != ("PandaOmron",) or actions.shape[1] != MOBILE_ACTION_WIDTH:
        return setup
    controller = setup.controllers[0]
    options = controller.get(_OPTIONS) or {}
    at_limit = np.abs(actions) == 1
    fits = at_limit[:, ARM_ACTION_WIDTH - 1].all() and not at_limit[:, -2].all()
    if not is_known and (_ORDER in options or not fits):
        return setup
    assumed.append("the actions are in RoboCasa's order: arm, gripper, base, torso and mode")
    if "base" not in controller["body_parts"]:
        controller = _on_mobile_base(arm_configs(controller).get("right", {}))
    controller = controller | {_OPTIONS: options | {_ORDER: _ROBOCASA_ORDER}}
    return replace(setup, controllers=(controller,), controller_is_stated=True)


def _on_mobile_base(arm: dict[str, Any]) -> dict[str, Any]:
    arm = {"interpolation": None} | arm
    return {"type": "HYBRID_MOBILE_BASE", "body_parts": {"right": arm} | _BASE_CONTROLLERS}


def starts_in_base_mode(actions: Floats) -> bool:
    return actions.shape[1] == MOBILE_ACTION_WIDTH and bool((actions[:1, -1] > 0).any())


def as_fixed_arm(episode: Episode[RobosuiteSetup]) -> Episode[RobosuiteSetup]:
    """Return the arm in the frame of its base, if the log holds no more than that of the robot."""
    is_relative = any(signal.quantity.in_frame == _BASE_FRAME for signal in episode.signals)
    actions, setup = episode.actions, episode.setup
    if episode.states is not None or not is_relative or actions.shape[1] != MOBILE_ACTION_WIDTH:
        return episode
    is_driven = actions[:, ARM_ACTION_WIDTH:-1].any(axis=1) | (actions[:, -1] > 0)
    release = release_named("1.5")
    setup = replace(
        setup,
        robots=("Panda",),
        model_xml=None,
        is_in_base_frame=True,
        action_releases=(release,),
        controllers=({"type": "BASIC", "body_parts": arm_configs(setup.controllers[0])},),
        base_driving_steps=tuple(np.flatnonzero(is_driven).tolist()),
    )
    of_base = [signal.name for signal in episode.signals if signal.quantity.of == _BASE_FRAME]
    signals = tuple(
        replace(signal, quantity=signal.quantity.model_copy(update={"in_frame": None}))
        for signal in episode.signals
        if signal.name not in of_base
    )
    note = f"the base and the torso ({', '.join(of_base)}), and the arm while they are driven"
    return replace(
        episode,
        actions=actions[:, :ARM_ACTION_WIDTH],
        setup=setup,
        signals=signals,
        assumed=(*episode.assumed, "the arm is replayed on a fixed base, in the base's frame"),
        unchecked=(note, *episode.unchecked),
    )

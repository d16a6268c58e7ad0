"""Writing a convention's rate and controller settings into robosuite's metadata."""

import json
from typing import Any

from replay.backends.robosuite.controllers import arm_configs
from replay.backends.robosuite.environment import UNNAMED
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.conventions.schema import Controller, Convention
from replay.formats.text import json_number

_ARMS = ("right", "left")


def _controller_type(setup: RobosuiteSetup) -> str:
    return str(next(iter(arm_configs(setup.controllers[0]).values()), {}).get("type"))


def unstatable(controller: Controller, setup: RobosuiteSetup) -> set[str]:
    """Return the controller keys that the recording's robosuite release cannot express."""
    if setup.release.composite:
        return set()
    keys = {"input_ref_frame"} if controller.input_ref_frame == "base" else set()
    return keys if _controller_type(setup).startswith("OSC") else keys | {"input_type"}


def restated(stored: Any, changes: Convention, setup: RobosuiteSetup) -> dict[str, Any]:
    """Return `env_args` or `env_info` with the changes applied. `stored` may be None."""
    stated = dict(
        json.loads(stored) if isinstance(stored, str | bytes) else stored or {"env_kwargs": {}}
    )
    kwargs = stated
    if "env_kwargs" in stated:
        kwargs = stated["env_kwargs"] = dict(stated["env_kwargs"])
    if changes.recorder.rate_hz:
        kwargs["control_freq"] = json_number(changes.recorder.rate_hz)
    if settings := changes.controller.model_dump(exclude_none=True):
        recorded = kwargs.get("controller_configs") or {"type": _controller_type(setup)}
        robots = recorded if isinstance(recorded, list) else [recorded]
        updated = [_updated_robot(robot, settings, setup.release.composite) for robot in robots]
        kwargs["controller_configs"] = updated if isinstance(recorded, list) else updated[0]
    return stated


def _updated_robot(recorded: dict[str, Any], settings: dict[str, Any], is_composite: bool) -> Any:
    def with_settings(parts: dict[str, Any]) -> dict[str, Any]:
        arms = {
            side: _updated_arm(parts[side], settings, is_composite)
            for side in _ARMS
            if side in parts
        }
        return parts | arms | ({"arms": with_settings(parts["arms"])} if "arms" in parts else {})

    if "body_parts" in recorded:
        return recorded | {"body_parts": with_settings(recorded["body_parts"])}
    return _updated_arm(recorded, settings, is_composite)


def _updated_arm(recorded: dict[str, Any], settings: dict[str, Any], is_composite: bool) -> Any:
    arm = recorded | settings
    if "damping" in arm and "damping_ratio" in settings:  # old files call it `damping`
        arm["damping"] = settings["damping_ratio"]
    if not is_composite:  # releases up to 1.4 use other keys
        arm.pop("input_ref_frame", None)
        if input_type := arm.pop("input_type", None):
            arm["control_delta"] = input_type == "delta"
    return arm


def with_controllers(stored: Any, setup: RobosuiteSetup) -> dict[str, Any]:
    """Return `env_args` or `env_info` with the whole of the setup's controllers, and its rate."""
    stated = restated(stored, Convention(version=1), setup)
    kwargs = stated.get("env_kwargs", stated)
    if not stored and setup.has_objects:  # so that robosuite and robomimic can build the task
        stated |= {"env_name": setup.environment.robosuite_task, "type": 1}
        kwargs |= {} if UNNAMED in setup.robots else {"robots": list(setup.robots)}
    robots = [each if setup.release.composite else _before_1_5(each) for each in setup.controllers]
    kwargs["controller_configs"] = robots if robots[1:] != robots[:-1] else robots[0]
    kwargs["control_freq"] = json_number(setup.rate_hz)
    return stated


def _before_1_5(composite: dict[str, Any]) -> dict[str, Any]:
    """Return a config that every release reads alike, as each ignores the others' keys."""
    arm = {k: v for k, v in next(iter(arm_configs(composite).values())).items() if k != "gripper"}
    return arm | {"control_delta": arm["input_type"] == "delta"}

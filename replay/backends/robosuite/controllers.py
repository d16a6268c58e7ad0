"""Converting recorded controller configs of any robosuite release to the form of 1.5."""

from typing import Any

from replay.backends.robosuite.environment import Release
from replay.conventions.schema import Controller
from replay.core.errors import Unreadable

_ARMS = ("right", "left")


def arm_configs(composite: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the config of each arm in a robot's composite config, by side."""
    return {name: part for name, part in composite["body_parts"].items() if name in _ARMS}


def takes_joint_targets(config: dict[str, Any]) -> bool:
    return config.get("type") == "JOINT_POSITION" and config.get("input_type") == "absolute"


def takes_poses(config: dict[str, Any]) -> bool:
    return config.get("type") == "OSC_POSE" and config.get("input_type") == "absolute"


def composite_config(recorded: Any, release: Release, overrides: Controller) -> dict[str, Any]:
    """Return one robot's config in the composite form of robosuite 1.5."""
    try:
        if "body_parts" in recorded:
            parts = dict(recorded["body_parts"])
            parts |= parts.pop("arms", {})  # as in robosuite's JSON files, before it loads them
            composite = {**recorded, "body_parts": parts}
        else:
            composite = {"type": "BASIC", "body_parts": dict.fromkeys(_ARMS, recorded)}
        for name, arm in arm_configs(composite).items():
            composite["body_parts"][name] = _arm_config(arm, release) | overrides.model_dump(
                exclude_none=True
            )
    except (TypeError, ValueError, AttributeError) as error:
        raise Unreadable(f"The recorded controller config is malformed: {error}.") from error
    return composite


def _arm_config(recorded: dict[str, Any], release: Release) -> dict[str, Any]:
    arm = {"gripper": {"type": "GRIP"}, **recorded}
    if "damping" in arm:
        arm.setdefault("damping_ratio", arm.pop("damping"))
    # Releases before and after 1.5 silently ignore each other's key for absolute actions.
    is_delta = arm.pop("control_delta", True)
    if not release.composite and str(arm.get("type")).startswith("OSC"):
        arm |= {"input_type": "delta" if is_delta else "absolute", "input_ref_frame": "world"}
    return arm

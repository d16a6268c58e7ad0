"""A convention's rate and controller, as robosuite's metadata states them."""

import json
from typing import Any

from replay.conventions.schema import Convention

_ARMS = ("right", "left")


def has_settings(changes: Convention) -> bool:
    return bool(changes.recorder.rate_hz or changes.controller.model_dump(exclude_none=True))


def restated(stored: Any, changes: Convention, is_composite: bool, kind: str) -> dict[str, Any]:
    """`env_args` or `env_info`, which may be absent. `kind` is the controller's assumed type."""
    stated = dict(
        json.loads(stored) if isinstance(stored, str | bytes) else stored or {"env_kwargs": {}}
    )
    kwargs = stated
    if "env_kwargs" in stated:
        kwargs = stated["env_kwargs"] = dict(stated["env_kwargs"])
    if changes.recorder.rate_hz:
        rate_hz = changes.recorder.rate_hz
        kwargs["control_freq"] = int(rate_hz) if rate_hz.is_integer() else rate_hz
    if settings := changes.controller.model_dump(exclude_none=True):
        recorded = kwargs.get("controller_configs") or {"type": kind}
        each = [_controller(own, settings, is_composite) for own in _as_list(recorded)]
        kwargs["controller_configs"] = each if isinstance(recorded, list) else each[0]
    return stated


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _controller(recorded: dict[str, Any], settings: dict[str, Any], is_composite: bool) -> Any:
    if "body_parts" in recorded:
        parts = dict(recorded["body_parts"])
        arms = parts["arms"] = dict(parts["arms"]) if "arms" in parts else parts
        arms |= {side: arms[side] | settings for side in _ARMS if side in arms}
        if arms is parts:
            del parts["arms"]
        return recorded | {"body_parts": parts}
    arm = recorded | settings
    if "damping" in arm and "damping_ratio" in settings:
        arm["damping"] = arm.pop("damping_ratio")
    if not is_composite:  # up to 1.4 the keys were others
        arm.pop("input_ref_frame", None)
        if input_type := arm.pop("input_type", None):
            arm["control_delta"] = input_type == "delta"
    return arm

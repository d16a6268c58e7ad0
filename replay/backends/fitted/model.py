"""Turn fitted chains into an environment: an MJCF stick figure and its env.toml."""

import xml.etree.ElementTree as ElementTree
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from replay.backends.fitted.chain import Chain
from replay.backends.fitted.response_fit import ResponseFit
from replay.backends.servo.environment import ServoEnvironment
from replay.core.arrays import Floats
from replay.core.errors import ReplayError
from replay.core.files import atomic_path

_MODEL_FILE = "model.xml"
_HEADER = """\
# Fitted to a dataset. [response] holds each axis's servo. In the model, if there is one, the joint
# axes are measured. The joints' places along them, the masses and [servo] are placeholders.
"""


def _attribute(values: Any) -> str:
    return " ".join(f"{value:.10g}" for value in np.ravel(values))


def _add_body(parent: ElementTree.Element, name: str, position_m: Floats, **joint: str) -> Any:
    body = ElementTree.SubElement(parent, "body", name=name, pos=_attribute(position_m))
    ElementTree.SubElement(body, "inertial", pos="0 0 0", mass="1", diaginertia=".01 .01 .01")
    ElementTree.SubElement(body, "joint", joint, name=name)
    return body


def _joint_positions_m(chain: Chain, tool_m: Floats) -> Floats:
    """Return the point on each joint's axis that makes the links shortest. Any point would do."""
    count, points_m = chain.joint_count, np.vstack([chain.points_m, tool_m])
    slides = np.zeros((count + 1, 3, count))
    slides[np.arange(count), :, np.arange(count)] = chain.axes
    links = np.diff(slides, axis=0).reshape(-1, count)
    offsets_m = np.linalg.lstsq(links, -np.diff(points_m, axis=0).ravel(), rcond=1e-3)[0]
    return np.array(chain.points_m + offsets_m[:, None] * chain.axes)


def environment_of(
    chains: Mapping[str, Chain], rate_hz: float, has_mobile_base: bool
) -> ServoEnvironment:
    """Return an environment with one arm for each chain, which can check kinematics only."""
    root = ElementTree.Element("mujoco", model="fitted")
    ElementTree.SubElement(root, "compiler", angle="radian")
    mount, data = ElementTree.SubElement(root, "worldbody"), base_settings(rate_hz)
    if has_mobile_base:
        data["mobile_base"] = {"joints": ("base_x", "base_y", "base_turn")}
        mount = _add_body(mount, "base_x", np.zeros(3), type="slide", axis="1 0 0")
        mount = _add_body(mount, "base_y", np.zeros(3), type="slide", axis="0 1 0")
        mount = _add_body(mount, "base_turn", np.zeros(3), axis="0 0 1")
    lift_axis = np.sum([chain.lift_axis for chain in chains.values()], axis=0)
    if lift_axis.any():
        data["lift"] = "lift"
        mount = _add_body(mount, "lift", np.zeros(3), type="slide", axis=_attribute(lift_axis))

    for name, chain in chains.items():
        (tool_m,), (tool_wxyz,) = chain.poses(chain.reference[None])
        body, parent_m = mount, chain.lift_axis * chain.reference[-1]
        joints = [f"{name}_joint{number + 1}" for number in range(chain.joint_count)]
        for joint, position_m, axis, angle_rad in zip(
            joints, _joint_positions_m(chain, tool_m), chain.axes, chain.reference, strict=False
        ):
            body = _add_body(
                body, joint, position_m - parent_m, axis=_attribute(axis), ref=_attribute(angle_rad)
            )
            parent_m = position_m
        pose = {"pos": _attribute(tool_m - parent_m), "quat": _attribute(tool_wxyz)}
        tool = ElementTree.SubElement(body, "body", pose, name=f"{name}_tool")
        for axis in np.eye(3):  # the tool's frame, in red, green and blue
            ends, colour = (
                _attribute([np.zeros(3), 0.07 * axis]),
                _attribute([*(0.15 + 0.7 * axis), 1]),
            )
            capsule = {"type": "capsule", "size": ".006", "fromto": ends, "rgba": colour}
            ElementTree.SubElement(tool, "geom", capsule, contype="0", conaffinity="0")
        data["arms"][name] = {
            "joints": joints,
            "tool": {"body": f"{name}_tool"},
            "home_rad": chain.reference[:-1].round(4).tolist(),
            "fit": {
                "noise_mm": 1000 * chain.noise_m,
                "pose_lag_s": chain.lag_rows / rate_hz,
                "seen": chain.seen,
            },
        }
    ElementTree.indent(root)
    return ServoEnvironment(**data, model=ElementTree.tostring(root, "unicode"))


def base_settings(rate_hz: float) -> dict[str, Any]:
    return {
        "version": 1,
        "name": "fitted",
        "rate_hz": rate_hz,
        "has_dynamics": False,
        "servo": {"kp": 1000, "kv": 100, "gravity_compensation": True},
        "arms": {},
    }


def environment_without_model(joint_counts: Mapping[str, int], rate_hz: float) -> ServoEnvironment:
    """Return an environment that has no model, and only defines the layout of the actions."""
    arms = {
        name: {"joints": [f"{name}{number}" for number in range(count)], "tool": {"body": ""}}
        for name, count in joint_counts.items()
    }
    data = base_settings(rate_hz) | {"name": "unknown", "arms": arms, "model": ""}
    return ServoEnvironment.model_validate(data)


def save_environment(environment: ServoEnvironment, response: ResponseFit, folder: Path) -> None:
    """Write the model and its env.toml into `folder`, without overwriting other files."""
    import tomlkit  # imported here because most runs write no TOML

    data, files = environment.model_dump(exclude_unset=True, exclude={"name", "model"}), {}
    if environment.model:
        data, files = {"model": _MODEL_FILE} | data, {_MODEL_FILE: environment.model + "\n"}
    data["response"] = response.model_dump(mode="json", exclude_defaults=True)
    for axis in data["response"].get("axes", {}).values():
        del axis["servos"][1:]  # the other half's servo is only for the episodes of this dataset
    files["env.toml"] = _HEADER + tomlkit.dumps(data)
    check_unused(folder, files)
    for name, text in files.items():
        with atomic_path(folder / name) as partial:
            partial.write_text(text, encoding="utf-8")


def check_unused(folder: Path, texts: Mapping[str, str] | None = None) -> None:
    """Raise if saving an environment into `folder` would overwrite a file.

    A file that already holds its text in `texts` is allowed, since a resumed run saves again.
    """
    for name in (_MODEL_FILE, "env.toml"):
        file = folder / name
        is_unchanged = (
            texts and file.is_file() and file.read_text("utf-8", "replace") == texts.get(name)
        )
        if file.exists() and not is_unchanged:
            raise ReplayError(f"{file} exists already. Choose another folder.")

"""A scripted pick and place, recorded by stock robosuite without this package's simulator."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from replay.backends.robosuite.stock_env import (
    import_robosuite,
    is_installed_before,
    quietly,
    seeded,
)
from replay.core.arrays import Floats
from replay.core.files import atomic_path

_TASK = "PickPlaceCan"
_OPEN, _CLOSE = -1.0, 1.0
_GAIN_PER_M = 14.0
_MAX_ACTION = 0.7  # below 1, so that clipping does not hide a wrong scale


def _waypoints(env: Any, can_m: Floats) -> list[tuple[Floats, float, int]]:
    """Return each phase's target position, gripper action and number of steps."""
    bin_m = env.target_bin_placements[env.object_id]
    up = np.array([0.0, 0.0, 1.0])
    return [
        (can_m + 0.12 * up, _OPEN, 35),
        (can_m + 0.015 * up, _OPEN, 22),
        (can_m + 0.015 * up, _CLOSE, 10),
        (can_m + 0.17 * up, _CLOSE, 20),
        (bin_m + 0.22 * up, _CLOSE, 70),
        (bin_m + 0.10 * up, _CLOSE, 18),
        (bin_m + 0.10 * up, _OPEN, 10),
        (bin_m + 0.25 * up, _OPEN, 18),
    ]


def record_pick_and_place() -> tuple[dict[str, Floats], dict[str, str]]:
    """Record the episode, and return its columns and attributes in robomimic's layout."""
    robosuite = import_robosuite()
    rows = []
    with quietly(), seeded(3) as seed:
        if is_installed_before(1, 5):
            controller = robosuite.load_controller_config(default_controller="OSC_POSE")
        else:
            controller = robosuite.load_composite_controller_config(robot="Panda")
        kwargs = {"robots": ["Panda"], "control_freq": 20, "controller_configs": controller}
        metadata = {"env_name": _TASK, "env_version": robosuite.__version__, "env_kwargs": kwargs}
        env_args = json.dumps(metadata)
        env = robosuite.make(
            _TASK, has_offscreen_renderer=False, use_camera_obs=False, **seed, **kwargs
        )
        observation = env.reset()
        xml = env.sim.model.get_xml()
        for target_m, grip, count in _waypoints(env, observation["Can_pos"]):
            for _ in range(count):
                move = _GAIN_PER_M * (target_m - observation["robot0_eef_pos"])
                action = np.array([*np.clip(move, -_MAX_ACTION, _MAX_ACTION), 0, 0, 0, grip])
                row = {
                    f"obs/{k}": v
                    for k, v in observation.items()
                    if not k.endswith(("_acc", "-state"))
                }
                row |= {"states": env.sim.get_state().flatten(), "actions": action}
                observation, row["rewards"], _, _ = env.step(action)
                rows.append(row)
        env.close()
    columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return columns, {"env_args": env_args, "model_file": xml}


def write_episode(
    file: Path, name: str, columns: dict[str, Floats], attributes: dict[str, str]
) -> None:
    """Write a robomimic file that holds one episode."""
    with atomic_path(file) as partial, h5py.File(partial, "w") as output:
        group = output.create_group(f"data/{name}")
        group.parent.attrs["env_args"] = attributes["env_args"]
        group.attrs["model_file"] = attributes["model_file"]
        group.update(columns)

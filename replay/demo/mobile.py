"""A sample LeRobot v3.0 dataset in the 80-wide layout, made with the shipped mobile robot.

It is simulated by this package, so it only demonstrates the format.
"""

import json
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, cast

import imageio.v2 as imageio
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from replay.backends.environments import shipped_robot
from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo import task_simulation
from replay.backends.servo.setup import ServoSetup
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.errors import NoOpenGL
from replay.core.files import atomic_path
from replay.core.quantity import Quantity
from replay.demo.script import Waypoint, scripted_actions
from replay.video.renderer import Renderer

_SIZE = (256, 192)
_CAMERAS = ("primary", "wrist_left", "wrist_right")
_ARM_PARTS = {"arm_joints": 7, "eef_position": 3, "eef_rotation": 6, "gripper": 1}
_ARM_STARTS, _TWIST_START, _LIFT_START, _WIDTH = {"left": 0, "right": 29}, 58, 68, 80
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_FIRST_FILE = _FILE.format(chunk_index=0, file_index=0)


def _script(side: int) -> list[Waypoint]:
    """Return an arm's waypoints, for the base and the lift at zero. `side` is 1 for the left."""
    return [
        Waypoint(0, None, (0, 0, 0), 1),
        Waypoint(1.5, (0.42, side * 0.42, 0.68), (side * 30, 10, side * 20), 1),
        Waypoint(3.0, (0.58, side * 0.2, 0.58), (0, 40, -side * 15), 1),
        Waypoint(3.6, (0.58, side * 0.2, 0.58), (0, 40, -side * 15), 0.2),
        Waypoint(5.5, (0.45, side * 0.12, 0.72), (-side * 40, -10, -side * 45), 0.2),
    ]


def _slices() -> dict[str, slice]:
    """Return where each part is in a row of the 80-wide layout."""
    slices = {}
    for arm, start in _ARM_STARTS.items():
        for part, width in _ARM_PARTS.items():
            slices[f"{arm}_{part}"], start = slice(start, start + width), start + width
    return slices | {
        "base_twist": slice(_TWIST_START, _TWIST_START + 3),
        "lift_height": slice(_LIFT_START, _LIFT_START + 1),
    }


def _to_wide_rows(states: Kinematics, openings: Floats, twists: Floats) -> Floats:
    """Return the states as rows of the 80-wide layout, with poses in the world frame."""
    parts = {"base_twist": twists, "lift_height": states.value(Quantity(kind="joints", of="lift"))}
    for arm, opening in zip(_ARM_STARTS, openings.T, strict=True):
        position_m, wxyz = states.poses(f"{arm}_eef")
        parts |= {
            f"{arm}_arm_joints": states.value(Quantity(kind="joints", of=arm)),
            f"{arm}_eef_position": position_m,
            f"{arm}_eef_rotation": np.hstack([quaternions.rotate(wxyz, x) for x in np.eye(3)[:2]]),
            f"{arm}_gripper": opening[:, None],
        }
    rows = np.zeros((len(twists), _WIDTH))
    for name, span in _slices().items():
        rows[:, span] = parts[name]
    return rows


def record_mobile() -> tuple[ServoSetup, Kinematics, dict[str, Floats]]:
    """Simulate the episode, and return its setup, its states and its columns."""
    environment = shipped_robot("mobile-bimanual")
    setup, simulator = task_simulation.build(environment, None)
    layout = simulator.layout
    actions = scripted_actions(simulator, {"left": _script(1), "right": _script(-1)}, setup.rate_hz)
    phase = np.linspace(0, np.pi, len(actions))
    twists = np.column_stack(
        [0.2 * np.sin(phase), 0.08 * np.sin(2 * phase), 0.2 * np.sin(phase) ** 2]
    )
    actions[:, environment.twist_slice], actions[:, -1] = twists, 0.25 * np.sin(0.7 * phase) ** 2

    simulator.reset(simulator.qpos_at(actions[:1])[0], np.zeros(layout.model.nv), actions[0])
    run = simulator.play(actions)
    states = Kinematics(layout, run.qpos[:-1], run.qvel[:-1])
    commanded, base = simulator.qpos_at(actions), layout.qpos_of(layout.base)
    commanded[:, base] = run.qpos[1:, base]
    fingers = [layout.qpos_of(arm.fingers)[0] for arm in layout.arms]
    open_m = next(iter(environment.arms["left"].fingers.values()))[1]
    measured = states.value(Quantity(kind="twist", of="base"))
    targets = Kinematics(layout, commanded, states.qvel)
    return (
        setup,
        states,
        {
            "observation.state": _to_wide_rows(states, states.qpos[:, fingers] / open_m, measured),
            "action": _to_wide_rows(targets, commanded[:, fingers] / open_m, twists),
        },
    )


def write_mobile_dataset(folder: Path) -> None:
    """Write the dataset. Without OpenGL its videos are left out."""
    setup, states, columns = record_mobile()
    count, fps = len(states.qpos), setup.rate_hz
    table = {name: pa.array(list(v.astype(np.float32))) for name, v in columns.items()}
    steps, zeros = np.arange(count), np.zeros(count, np.int64)
    table |= {"timestamp": np.float32(steps / fps), "frame_index": steps, "index": steps}
    table |= {"episode_index": zeros, "task_index": zeros}
    features = {
        name: {"dtype": "float32", "shape": [_WIDTH], "names": None} for name in columns
    } | {
        name: {"dtype": str(v.dtype), "shape": [1]}
        for name, v in table.items()
        if name not in columns
    }
    task = "Drive forward, raise the lift and reach with both arms."
    episode = {"episode_index": 0, "tasks": [task], "length": count}
    episode |= {"dataset_from_index": 0, "dataset_to_index": count}
    episode |= {"data/chunk_index": 0, "data/file_index": 0}
    for camera in _CAMERAS:
        features[camera] = {"dtype": "video", "shape": [*_SIZE[::-1], 3]}
        location = {
            "chunk_index": 0,
            "file_index": 0,
            "from_timestamp": 0.0,
            "to_timestamp": count / fps,
        }
        episode |= {f"videos/{camera}/{key}": value for key, value in location.items()}
    info = {
        "codebase_version": "v3.0",
        "robot_type": setup.environment.name,
        "total_episodes": 1,
        "total_frames": count,
        "total_tasks": 1,
        "chunks_size": 1000,
        "fps": round(fps),
        "splits": {"train": "0:1"},
        "data_path": f"data/{_FILE}.parquet",
        "video_path": f"videos/{{video_key}}/{_FILE}.mp4",
        "features": features,
    }
    for name, content in (
        (f"data/{_FIRST_FILE}", pa.table(table)),
        (f"meta/episodes/{_FIRST_FILE}", pa.Table.from_pylist([episode])),
        ("meta/tasks", pa.table({"task_index": [0], "task": [task]})),
    ):
        with atomic_path(folder / f"{name}.parquet") as partial:
            pq.write_table(content, partial)
    for name, metadata in (("modality", _modality()), ("info", info)):
        with atomic_path(folder / f"meta/{name}.json") as partial:
            partial.write_text(json.dumps(metadata, indent=2) + "\n")
    with suppress(NoOpenGL):
        _write_videos(folder, setup, states)


def _modality() -> dict[str, Any]:
    """Return the content of `meta/modality.json`."""

    def entries(key: str, **extra: Any) -> dict[str, Any]:
        return {
            name: {"original_key": key, "start": span.start, "end": span.stop, **extra}
            | {"dtype": "float32"}
            | ({"rotation_type": "rotation_6d"} if "rotation" in name else {})
            for name, span in _slices().items()
        }

    return {
        "state": entries("observation.state"),
        "action": entries("action", absolute=True),
        "video": {camera: {"original_key": camera} for camera in _CAMERAS},
        "annotation": {},
    }


def _write_videos(folder: Path, setup: ServoSetup, states: Kinematics) -> None:
    with closing(Renderer(setup, states.position_m("left_eef"), _SIZE)) as renderer:
        for camera in _CAMERAS:
            renderer.look_through(camera)
            with (
                atomic_path(folder / f"videos/{camera}/{_FIRST_FILE}.mp4") as partial,
                imageio.get_writer(partial.absolute(), fps=setup.rate_hz) as writer,
            ):
                for qpos in states.qpos:
                    cast(Any, writer).append_data(renderer.draw(qpos))

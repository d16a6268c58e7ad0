"""A sample episode in RoboTwin's layout.

It is simulated by this package's servo backend, so it only demonstrates the format.
"""

from contextlib import closing
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image as PillowImage
from scipy.spatial.transform import Rotation

from replay.backends.environments import shipped_robot
from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.simulator import ServoSimulator
from replay.core.arrays import Floats
from replay.core.errors import NoOpenGL
from replay.demo.script import Waypoint, scripted_actions
from replay.video.renderer import Renderer

_STRIDE = 15  # commands per logged row
_WIDTH, _HEIGHT = 320, 240
_CAMERAS = ("head_camera", "left_camera", "right_camera")


def _script(side: int, delay_s: float) -> list[Waypoint]:
    down, inwards = (0, 70, 0), (0, 20, side * 50)
    return [
        Waypoint(0, None, (0, 0, 0), 1),
        Waypoint(1.8 + delay_s, (side * 0.22, -0.1, 0.88), down, 1),
        Waypoint(2.5 + delay_s, (side * 0.22, -0.08, 0.79), down, 1),
        Waypoint(3.0 + delay_s, (side * 0.22, -0.08, 0.79), down, 0),
        Waypoint(4.6 + delay_s, (side * 0.07, -0.08, 0.93), inwards, 0),
    ]


def record_robotwin() -> dict[str, Any]:
    """Simulate the episode, and return its columns. Without OpenGL the images are left out."""
    environment = shipped_robot("aloha-agilex")
    setup = ServoSetup(environment, environment.rate_hz)
    rate_hz = _STRIDE * environment.rate_hz  # the rate of RoboTwin's planner
    simulator = ServoSimulator(replace(setup, rate_hz=rate_hz))
    layout = simulator.layout
    dense = scripted_actions(simulator, {"left": _script(-1, 0), "right": _script(1, 0.4)}, rate_hz)
    simulator.reset(simulator.qpos_at(dense[:1])[0], np.zeros(layout.model.nv), dense[0])
    run = simulator.play(dense[1:])
    vector, states = dense[::_STRIDE], Kinematics(layout, run.qpos[::_STRIDE], run.qvel[::_STRIDE])

    columns: dict[str, Any] = {
        "action": np.vstack([vector[1:], vector[-1:]]),
        "joint_action/vector": vector,
        "pointcloud": np.zeros((len(vector), 0)),
    }
    for arm, span in environment.action_slices().items():
        columns[f"joint_action/{arm}_arm"] = vector[:, span][:, :-1]
        columns[f"endpose/{arm}_endpose"] = np.hstack(states.poses(f"{arm}_eef"))
        for group in ("joint_action", "endpose"):
            columns[f"{group}/{arm}_gripper"] = vector[:, span][:, -1]
    for camera in _CAMERAS:
        columns |= {f"observation/{camera}/{k}": v for k, v in _calibration(states, camera).items()}
    try:
        return columns | _frames(setup, states)
    except NoOpenGL:
        return columns


def _calibration(states: Kinematics, name: str) -> dict[str, Floats]:
    """Return the camera's calibration matrices on each row, under RoboTwin's names."""
    camera, rows = states.layout.model.camera(name), len(states.qpos)
    is_on_wrist = name in states.layout.frames
    position_m, wxyz = states.poses(name) if is_on_wrist else (camera.pos, camera.quat)
    to_world = np.tile(np.eye(4), (rows, 1, 1))
    to_world[:, :3, :3] = Rotation.from_quat(np.roll(wxyz, -1, axis=-1)).as_matrix()
    to_world[:, :3, 3] = position_m
    focal = _HEIGHT / 2 / np.tan(np.radians(camera.fovy[0] / 2))
    intrinsic = np.array([[focal, 0, _WIDTH / 2], [0, focal, _HEIGHT / 2], [0, 0, 1]])
    return {
        "cam2world_gl": to_world,
        "extrinsic_cv": np.linalg.inv(to_world @ np.diag([1, -1, -1, 1]))[:, :3],
        "intrinsic_cv": np.tile(intrinsic, (rows, 1, 1)),
    }


def _frames(setup: ServoSetup, states: Kinematics) -> dict[str, Any]:
    """Return a column of JPEG images for each camera."""
    columns = {}
    with closing(Renderer(setup, states.position_m("left_eef"), (_WIDTH, _HEIGHT))) as renderer:
        for camera in _CAMERAS:
            renderer.look_through(camera)
            jpegs = [BytesIO() for _ in states.qpos]
            for qpos, jpeg in zip(states.qpos, jpegs, strict=True):
                # Red and blue are swapped, as in RoboTwin's own files.
                PillowImage.fromarray(renderer.draw(qpos)[..., ::-1]).save(jpeg, "JPEG")
            columns[f"observation/{camera}/rgb"] = np.array([jpeg.getvalue() for jpeg in jpegs])
    return columns

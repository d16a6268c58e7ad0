"""A scripted handover in gym-aloha's scene, simulated by plain MuJoCo, in ACT's file layout."""

import mujoco
import numpy as np

from replay.backends.environments import shipped_robot
from replay.backends.servo import task_simulation
from replay.core.arrays import Floats
from replay.demo.script import Waypoint, scripted_actions

_CUBE_M = (0.1, 0.5, 0.02)
_CLOSED_M, _OPEN_M = 0.01844, 0.058
_DOWN, _LEVEL, _ON_EDGE = (0, 70, 0), (0, 5.7, 0), (90, 5.7, 0)
_SCRIPTS = {
    "right": [
        Waypoint(0, None, (0, 0, 0), 1),
        Waypoint(1.4, (0.11, 0.5, 0.13), _DOWN, 1),
        Waypoint(2.2, (0.1, 0.5, 0.025), _DOWN, 1),
        Waypoint(2.8, (0.1, 0.5, 0.025), _DOWN, 0),
        Waypoint(4.2, (0.0, 0.5, 0.25), _LEVEL, 0),
        Waypoint(5.8, (0.0, 0.5, 0.25), _LEVEL, 0),
        Waypoint(6.3, (0.0, 0.5, 0.25), _LEVEL, 1),
        Waypoint(7.2, (0.14, 0.5, 0.25), _LEVEL, 1),
    ],
    "left": [
        Waypoint(0, None, (0, 0, 0), 1),
        Waypoint(1.5, None, (0, 0, 0), 1),
        Waypoint(4.0, (-0.12, 0.5, 0.25), _ON_EDGE, 1),
        Waypoint(5.0, (0.0, 0.5, 0.25), _ON_EDGE, 1),
        Waypoint(5.6, (0.0, 0.5, 0.25), _ON_EDGE, 0),
        Waypoint(6.3, (0.0, 0.5, 0.25), _ON_EDGE, 0),
        Waypoint(7.2, (-0.1, 0.5, 0.28), _ON_EDGE, 0),
    ],
}


def _action_to_controls(values: Floats) -> Floats:
    """Convert 14 action values to 16 controls, with a position for each finger."""
    arms = values.reshape(2, 7)
    finger_m = _CLOSED_M + arms[:, 6] * (_OPEN_M - _CLOSED_M)
    return np.column_stack([arms[:, :6], finger_m, -finger_m]).ravel()


def _joints_to_observation(values: Floats, closed_m: float) -> Floats:
    """Convert 16 joint values to ACT's 14, with one normalised value for each gripper."""
    arms = values[:16].reshape(2, 8)
    return np.column_stack([arms[:, :6], (arms[:, 6] - closed_m) / (_OPEN_M - _CLOSED_M)]).ravel()


def record_handover() -> dict[str, Floats]:
    """Simulate the handover, and return the episode's columns."""
    environment = shipped_robot("aloha")
    _, simulator = task_simulation.build(environment, None)
    actions = scripted_actions(simulator, _SCRIPTS, environment.rate_hz)
    model = mujoco.MjModel.from_xml_path(environment.model)
    data = mujoco.MjData(model)
    data.qpos[:] = model.key_qpos[0]
    data.qpos[16:19] = _CUBE_M
    rows = []
    for action in actions:
        qpos, qvel = (
            _joints_to_observation(data.qpos, _CLOSED_M),
            _joints_to_observation(data.qvel, 0),
        )
        rows.append((qpos, qvel, data.qpos[16:].copy()))
        data.ctrl[:] = _action_to_controls(action)
        mujoco.mj_step(model, data, simulator.physics_steps)
    names = ("observations/qpos", "observations/qvel", "observations/env_state")
    return {"action": actions} | {
        name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)
    }

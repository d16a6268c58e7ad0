"""Inferring the task of a recording that does not name it."""

import re
from collections.abc import Collection

import numpy as np

from replay.backends.robosuite.catalog import robosuite_environments, robosuite_facts
from replay.backends.robosuite.environment import RobosuiteEnvironment
from replay.core.arrays import Floats

PARKED_BEYOND_M = 5.0  # robosuite puts unused objects at (10, 10, 10)
_PANDA_JOINTS = 9
_JOINT_NAME = re.compile(r'<(?:free)?joint\b[^<>]*?\bname="(?!robot\d|gripper\d)([^"]+)"')


def infer_environment(
    model_xml: str | None,
    first_state: Floats | None,
    observations: Collection[str],
    object_state_width: int | None,
) -> RobosuiteEnvironment | None:
    """Return the only shipped environment that fits the recording, or None."""
    candidates = [env for env in robosuite_environments() if env.is_stock_task]
    if model_xml is not None:
        joints = set(_JOINT_NAME.findall(model_xml))
        candidates = [env for env in candidates if _joint_names(env) == joints]
    if first_state is not None:
        candidates = [env for env in candidates if _state_fits(env, first_state, model_xml is None)]
    if len(candidates) > 1 and object_state_width is not None:
        candidates = [env for env in candidates if _packed_width(env) == object_state_width]
    if len(candidates) > 1:
        logged = {name.removesuffix("_quat") for name in observations if name.endswith("_quat")}
        known = {name for env in candidates for name in env.objects}
        in_log = logged & known
        candidates = [env for env in candidates if in_log and _active_objects(env) == in_log]
    return candidates[0] if len(candidates) == 1 else None


def _active_objects(environment: RobosuiteEnvironment) -> set[str]:
    return set(environment.objects) - set(environment.parked)


def _packed_width(environment: RobosuiteEnvironment) -> int:
    """Return the width of the task's packed object observation."""
    layout = environment.layout(robosuite_facts().releases[0])  # later releases only reorder it
    width = 0
    for name in layout.object_state:
        quantity = layout.observations.get(name)
        is_position = quantity.kind == "position" if quantity else name.endswith("_pos")
        width += 3 if is_position else 4 if name.endswith("_quat") else 1
    return width


def _joint_names(environment: RobosuiteEnvironment) -> set[str]:
    return {*(f"{name}_joint0" for name in environment.objects), *environment.joints}


def _state_fits(environment: RobosuiteEnvironment, state: Floats, assume_panda: bool) -> bool:
    """Return whether a state vector has the task's objects, with the same ones parked."""
    count = len(environment.objects)
    robot_joints, odd = divmod(len(state) - 1 - 13 * count - 2 * len(environment.joints), 2)
    if odd or robot_joints <= 0:
        return False
    if assume_panda and robot_joints != _PANDA_JOINTS * environment.arms:
        return False
    poses = state[1 + robot_joints :][: 7 * count].reshape(count, 7)
    is_parked = np.abs(poses[:, :2]).max(axis=1) > PARKED_BEYOND_M
    return is_parked.tolist() == [name in environment.parked for name in environment.objects]

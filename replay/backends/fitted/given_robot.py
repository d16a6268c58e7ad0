"""Matching the joints of a user's model with those of the dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from replay.backends.fitted.environment import ModelFile
from replay.backends.fitted.model import base_settings
from replay.backends.fitted.setup import GivenRobot
from replay.backends.physics.specs import compile_spec
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.scene import load_model
from replay.conventions.inference.names import identity, side_of
from replay.conventions.modality import words_of

JointNames = Mapping[str, Sequence[str]]  # by arm; a name is empty where the dataset has none
_ARM_DISTANCE_M = 0.5  # between two copies of one arm, whose true places nothing shows
_SCALAR = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))


def match_robot(
    given: ModelFile | ServoEnvironment, arms: JointNames, rate_hz: float
) -> tuple[GivenRobot | None, str]:
    """Return the matched robot, or None if it does not fit, and a note that says how or why."""
    if not arms:
        return None, f"{given.name} is not used: the dataset logs no arm's joints"
    if isinstance(given, ModelFile):
        return _match_file(given, arms, rate_hz)
    is_named = set(arms) == set(given.arms)
    pairs = dict(zip(given.arms, given.arms if is_named else arms, strict=False))
    if any(len(given.arms[own].joints) > len(arms[arm]) for own, arm in pairs.items()):
        return None, f"{given.name} is not used: its arms have more joints than the dataset's"
    note = f"{given.name} gives only the geometry, since its servos are not the recorder's"
    return GivenRobot(given, pairs), note


def _match_file(
    given: ModelFile, arms: JointNames, rate_hz: float
) -> tuple[GivenRobot | None, str]:
    model = compile_spec(load_model(given.file, driven=None))
    chains = _chains(model)
    by_name = {arm: _by_name(model, names, chains) for arm, names in arms.items()}
    is_named = all(by_name.values())
    matched = by_name if is_named else _by_order(model, arms, chains)
    if not matched:
        longest = max(map(len, chains), default=0)
        return None, (
            f"{given.name} is not used: its longest chain has {longest} joints, and the dataset's "
            f"arms have {' and '.join(str(len(names)) for names in arms.values())}"
        )
    specs: dict[str, dict[str, Any]] = {
        arm: {
            "joints": [model.joint(joint).name for joint in joints],
            "tool": {"body": model.body(_tool_body(model, joints)).name},
        }
        for arm, joints in matched.items()
    }
    used = [joint for joints in matched.values() for joint in joints]
    if len(set(used)) < len(used):  # one arm stands for each of the dataset's
        for index, spec in enumerate(specs.values()):
            spec["base"] = {"position_m": (0, -index * _ARM_DISTANCE_M, 0)}
    data = base_settings(rate_hz) | {"name": given.name, "model": str(given.file), "arms": specs}
    listed = "; ".join(
        f"{arm} has {', '.join(spec['joints'])}, and its tool is {spec['tool']['body']}"
        for arm, spec in specs.items()
    )
    how = "name" if is_named else "order"
    note = f"the joints of {given.file.name} are matched by {how}: {listed}"
    return GivenRobot(ServoEnvironment.model_validate(data), {arm: arm for arm in specs}), note


def _chains(model: mujoco.MjModel) -> list[list[int]]:
    """Return the named joints from the root to each last joint, the longest first."""
    paths: dict[int, list[int]] = {0: []}
    for body in range(1, model.nbody):
        own = np.flatnonzero((model.jnt_bodyid == body) & np.isin(model.jnt_type, _SCALAR))
        named = [int(joint) for joint in own if model.joint(joint).name]
        paths[body] = paths[model.body_parentid[body]] + named
    inner = {joint for path in paths.values() for joint in path[:-1]}
    whole = {path[-1]: path for path in paths.values() if path and path[-1] not in inner}
    return sorted(whole.values(), key=len, reverse=True)


def _by_name(model: mujoco.MjModel, names: Sequence[str], chains: list[list[int]]) -> list[int]:
    """Return the joints that have those names, if they all lie on one chain, or else none."""

    def words(name: str) -> frozenset[str]:
        return frozenset(identity(name).split()) - {"joint", "k"}

    for chain in chains:
        known = {words(model.joint(joint).name): joint for joint in chain}
        # The model of a single arm does not name its side.
        for dropped in ((), ("left", "right", "arm")):
            joints = [known.get(words(name).difference(dropped)) for name in names if name]
            if len(set(joints) - {None}) == len(names):
                return [joint for joint in joints if joint is not None]
    return []


def _by_order(
    model: mujoco.MjModel, arms: JointNames, chains: list[list[int]]
) -> dict[str, list[int]]:
    """Give each arm the first joints of a branch of the model, its own side's if there is one."""
    shortest = min(map(len, arms.values()))
    branches: list[list[int]] = []
    for chain in chains:  # the fingers of one hand part only at the end
        if all(len(set(chain) - set(other)) >= shortest for other in branches):
            branches.append(chain)
    if len(branches) > 1:
        shared = set.intersection(*map(set, branches))
        branches = sorted([joint for joint in branch if joint not in shared] for branch in branches)
    sides = [side_of(words_of(model.joint(branch[0]).name)) for branch in branches]
    matched = {}
    for index, (arm, names) in enumerate(arms.items() if branches else ()):
        branch = branches[sides.index(arm) if arm in sides else index % len(branches)]
        matched[arm] = branch[: len(names)]
    is_whole = all(len(joints) == len(arms[arm]) for arm, joints in matched.items())
    return matched if is_whole else {}


def _tool_body(model: mujoco.MjModel, joints: list[int]) -> int:
    """Return the body that is fixed to the arm's last link and lies furthest from its joint."""
    last = int(model.jnt_bodyid[joints].max())
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    fixed = [b for b in np.flatnonzero(model.body_weldid == last) if model.body(b).name]
    fixed = [b for b in fixed if "cam" not in model.body(b).name.lower()] or [last]
    return int(max(fixed, key=lambda body: np.linalg.norm(data.xpos[body] - data.xpos[last])))

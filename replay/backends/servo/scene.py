"""Building the model of a servo environment: its robots, their servos and the known objects."""

import copy
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import mujoco

from replay.backends.base import VisualScene
from replay.backends.physics.model_caches import model_cache
from replay.backends.physics.specs import compile_spec, one_line
from replay.backends.servo.actuators import add_servos
from replay.backends.servo.environment import ServoEnvironment, Task
from replay.backends.servo.layout import ServoLayout
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.urdf import load_urdf
from replay.backends.servo.visuals import (
    BACKDROP,
    add_placeholder_shapes,
    add_surroundings,
    side_on_azimuth_deg,
)
from replay.core.errors import ReplayError, Unverifiable, choices_hint
from replay.core.limits import check_physics_steps
from replay.core.placement import Placement

_URDF_ROOT, _COMMENT = re.compile(rb"<robot[\s>]"), re.compile(rb"<!--.*?-->", re.DOTALL)
DEFAULT_ARM_DISTANCE_M = 0.6


class Scene(NamedTuple):
    """A compiled model."""

    model: mujoco.MjModel
    lacks_objects: bool  # whether objects of the model's file were removed


def build_scene(setup: ServoSetup, visuals: bool = False) -> Scene:
    """Return a fresh copy of the setup's model, compiled once for each version of its file."""
    environment = setup.environment
    source = (setup.task and setup.task.model) or environment.model
    modified_ns = 0
    if not _is_inline_xml(source):
        if source.startswith("package://"):
            package = source.split("/")[2]
            raise Unverifiable(
                f"The model of the environment {environment.name} is in the package {package}, "
                f"which is not installed. Only its files are read: pip install --no-deps {package}"
            )
        if not Path(source).is_file():
            raise ReplayError(
                f"The model of the environment {environment.name}, {source}, is missing."
            )
        source, modified_ns = str(Path(source).resolve()), Path(source).stat().st_mtime_ns
    task = setup.task.model_dump_json() if setup.task else None
    key = (environment.model_dump_json(), task, setup.objects, setup.rate_hz)
    model, lacks_objects = _compile_scene(source, modified_ns, *key, visuals)
    model = copy.copy(model)
    if environment.fit_arm_distance:
        distance_m = setup.arm_distance_m or DEFAULT_ARM_DISTANCE_M
        for (name, arm), side in zip(environment.arms.items(), (-1, 1), strict=True):
            root = model.body(environment.prefix(name) + arm.tool.body).rootid[0]
            model.body_pos[root, 0] += side * distance_m / 2
    return Scene(model, lacks_objects)


def build_visual_scene(setup: ServoSetup) -> VisualScene:
    environment, model = setup.environment, build_scene(setup, visuals=True).model
    azimuth_deg = side_on_azimuth_deg(ServoLayout(model, setup))
    if azimuth_deg is None:
        azimuth_deg = 150 if environment.mobile_base else -100
        if (
            not environment.has_dynamics
        ):  # such arms reach along x, and a single one shows best from its side
            azimuth_deg = 150 if len(environment.arms) > 1 else 120
    has_own_sky = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXTURE, BACKDROP) < 0
    return VisualScene(model, (0, 1, 2), azimuth_deg, has_own_sky)


@model_cache(4)
def _compile_scene(
    source: str,
    modified_ns: int,
    environment_json: str,
    task_json: str | None,
    objects: frozenset[str],
    rate_hz: float,
    visuals: bool,
) -> Scene:
    environment = ServoEnvironment.model_validate_json(environment_json)
    task = Task.model_validate_json(task_json) if task_json else None
    spec = _load_and_place(source, environment, visuals)
    _check_names(spec, environment, source)
    _weld_robots(spec, environment)
    joint_count = len(spec.joints)
    _keep_objects(spec, task, objects)
    check_physics_steps(rate_hz, environment.timestep_s or spec.option.timestep)
    period_s = 1 / rate_hz
    steps = math.ceil(period_s / (environment.timestep_s or spec.option.timestep) - 1e-3)
    spec.option.timestep = period_s / max(steps, 1)
    add_servos(spec, environment)
    if visuals:
        layout = ServoLayout(compile_spec(spec), ServoSetup(environment, rate_hz, task))
        add_placeholder_shapes(spec, layout)
        add_surroundings(spec, environment.table_height_m)
    return Scene(compile_spec(spec), len(spec.joints) < joint_count)


def _is_inline_xml(source: str) -> bool:
    """Return whether the source is XML and not a path. A newly fitted model has no file."""
    return source.startswith("<")


def _load_and_place(source: str, environment: ServoEnvironment, visuals: bool) -> mujoco.MjSpec:
    """Load the model, and attach a copy of it at each base that the environment states."""
    bases: dict[str, Placement] = {
        environment.prefix(name): base
        for name, arm in environment.arms.items()
        if (base := arm.base or environment.base)
    }
    if not bases:
        return _load(source, environment, visuals)
    scene = mujoco.MjSpec()
    for prefix, base in bases.items():
        robot = _load(source, environment, visuals)
        scene.option = robot.option
        frame = scene.worldbody.add_frame(pos=base.position_m, quat=base.rotation_wxyz)
        scene.attach(robot, prefix=prefix, frame=frame)
    scene.compiler.balanceinertia = True
    return scene


def _load(source: str, environment: ServoEnvironment, visuals: bool) -> mujoco.MjSpec:
    if _is_inline_xml(source):
        return mujoco.MjSpec.from_string(source)
    driven = {j for arm in environment.arms.values() for j in (*arm.joints, *arm.fingers)}
    driven |= set(environment.base_and_lift_joints)
    return load_model(Path(source), driven, visuals, environment)


def load_model(
    file: Path,
    driven: Collection[str] | None,
    visuals: bool = False,
    environment: ServoEnvironment | None = None,
) -> mujoco.MjSpec:
    """Load a URDF or an MJCF. Of a URDF's joints only the `driven` move, or all if that is None."""
    if _URDF_ROOT.search(_COMMENT.sub(b"", file.read_bytes())):
        return load_urdf(file, driven, visuals)
    try:
        spec = mujoco.MjSpec.from_file(str(file))
    except ValueError as error:
        raise ReplayError(f"{file} is neither a URDF nor valid MJCF: {one_line(error)}") from error
    for key in spec.keys:  # keyframes hold the poses of objects that may be removed
        spec.delete(key)
    _drop_missing_meshes(spec, file.parent, environment)
    return spec


def _drop_missing_meshes(
    spec: mujoco.MjSpec, folder: Path, environment: ServoEnvironment | None
) -> None:
    """Delete the meshes whose files are missing. Raise if the replay needs one for contacts."""
    needs_contacts = (
        environment is not None
        and environment.has_dynamics
        and (bool(_free_joints(spec)) or environment.recorded_in == "mujoco")
    )
    for mesh in spec.meshes:
        if not mesh.file or (folder / spec.meshdir / mesh.file).is_file():
            continue
        for geom in spec.geoms:
            if geom.meshname != (mesh.name or Path(mesh.file).stem):
                continue
            collides = geom.contype or geom.conaffinity
            if collides and needs_contacts:
                raise Unverifiable(
                    f"The model needs the collision mesh {mesh.file}: it is missing."
                )
            spec.delete(geom)
        spec.delete(mesh)


def _check_names(spec: mujoco.MjSpec, environment: ServoEnvironment, file: str) -> None:
    """Raise if a named joint or body is missing, or if a joint does not move its tool."""
    scalar = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
    joints = [joint.name for joint in spec.joints if joint.type in scalar]
    for name, arm in environment.arms.items():
        for what, wanted, known in (
            (
                "movable joint",
                (*arm.joints, *arm.fingers, *environment.base_and_lift_joints),
                joints,
            ),
            ("body", (arm.tool.body,), [body.name for body in spec.bodies]),
        ):
            names = [full.removeprefix(environment.prefix(name)) for full in known]
            for part in wanted:
                if part not in names:
                    raise ReplayError(f"{file} has no {what} '{part}'. {choices_hint(part, names)}")
        body = spec.body(environment.prefix(name) + arm.tool.body)
        chain_joints = set()
        while body.name != "world":
            chain_joints |= {joint.name for joint in body.joints}
            body = body.parent
        for joint_name in (*arm.joints, *environment.base_and_lift_joints):
            if environment.prefix(name) + joint_name not in chain_joints:
                raise ReplayError(
                    f"{file}: the joint '{joint_name}' does not move the tool of {name}."
                )


def _free_joints(spec: mujoco.MjSpec) -> list[Any]:
    return [joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]


def _weld_robots(spec: mujoco.MjSpec, environment: ServoEnvironment) -> None:
    """Fix floating robots to the world, because no action here would keep them upright."""
    tools = {environment.prefix(name) + arm.tool.body for name, arm in environment.arms.items()}
    for joint in _free_joints(spec):
        if any(body.name in tools for body in joint.parent.find_all("body")):
            spec.delete(joint)


def _keep_objects(spec: mujoco.MjSpec, task: Task | None, objects: frozenset[str]) -> None:
    """Remove the objects whose start is unknown. At a guessed pose they would cause contacts."""
    bodies = {task.objects[n].body if task and n in task.objects else n for n in objects}
    for joint in _free_joints(spec):
        if joint.parent.name not in bodies:
            spec.delete(joint.parent)
    remaining = {"", *(body.name for body in spec.bodies)}
    for tracker in (*spec.cameras, *spec.lights):
        if tracker.targetbody not in remaining:
            tracker.targetbody, tracker.mode = "", mujoco.mjtCamLight.mjCAMLIGHT_FIXED

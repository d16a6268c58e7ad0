"""Adding the environment's servos to a model."""

from typing import Any

import mujoco
import numpy as np

from replay.backends.servo.environment import ServoEnvironment

_BASE_INERTIA = 1e4  # far above any robot's inertia, so that the response time is the stated one


def add_servos(spec: mujoco.MjSpec, environment: ServoEnvironment) -> None:
    """Replace the model's actuators with servos, for the joints whose gains are stated."""
    servo = environment.servo
    joints = [spec.joint(name) for name in filter(None, [environment.lift])]
    fingers = []
    for name, arm in environment.arms.items():
        joints += [spec.joint(environment.prefix(name) + joint) for joint in arm.joints]
        fingers += [spec.joint(environment.prefix(name) + joint) for joint in arm.fingers]
    if servo.gravity_compensation:
        for joint in (*joints, *fingers):
            for body in (joint.parent, *joint.parent.find_all("body")):
                body.gravcomp = 1

    finger_kp = servo.gripper_kp or servo.kp
    finger_kv = servo.kv if servo.gripper_kv is None else servo.gripper_kv
    if finger_kp is not None and fingers:
        for actuator in spec.actuators:  # a tendon is the other way to drive fingers
            if actuator.trntype == mujoco.mjtTrn.mjTRN_TENDON:
                spec.delete(actuator)
    for group, kp, kv in ((joints, servo.kp, servo.kv), (fingers, finger_kp, finger_kv)):
        if kp is not None and kv is not None:
            for joint in group:
                _add_position_servo(spec, joint, kp, kv, replaces_all=servo.kp is not None)
    if base := environment.mobile_base:
        for joint in map(spec.joint, base.joints):
            joint.armature, kv = _BASE_INERTIA, _BASE_INERTIA / base.response_s
            _replace_actuator(spec, joint, kv, [0, 0, -kv]).name = f"{joint.name} speed"


def _add_position_servo(
    spec: mujoco.MjSpec, joint: Any, kp: float, kv: float, replaces_all: bool
) -> None:
    # Adding one step's damping as armature makes Euler's step implicit, which a stiff servo needs.
    # Unlike with MuJoCo's implicit integrators, limits and contacts then feel the servo too.
    if replaces_all:  # else the model's own actuators may need its integrator
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
    joint.armature += spec.option.timestep * kv + spec.option.timestep**2 * kp
    _replace_actuator(spec, joint, kp, [0, -kp, -kv])


def _replace_actuator(spec: mujoco.MjSpec, joint: Any, gain: float, bias: list[float]) -> Any:
    for actuator in spec.actuators:
        if actuator.trntype == mujoco.mjtTrn.mjTRN_JOINT and actuator.target == joint.name:
            spec.delete(actuator)
    joint.actfrclimited = unlimited = mujoco.mjtLimited.mjLIMITED_FALSE
    actuator = spec.add_actuator(
        target=joint.name,
        trntype=mujoco.mjtTrn.mjTRN_JOINT,
        biastype=mujoco.mjtBias.mjBIAS_AFFINE,
        ctrllimited=unlimited,
        forcelimited=unlimited,
    )
    actuator.gainprm[0], actuator.biasprm[:3], actuator.gear[0] = gain, np.array(bias), 1
    return actuator

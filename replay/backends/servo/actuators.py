"""Giving a model the servos that its environment states."""

from typing import Any

import mujoco
import numpy as np

from replay.backends.servo.environment import ServoEnvironment

_BASE_INERTIA = 1e4  # far above any robot's own, so that its response is the stated one


def add_servos(spec: mujoco.MjSpec, environment: ServoEnvironment) -> None:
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
    for own, kp, kv in ((joints, servo.kp, servo.kv), (fingers, finger_kp, finger_kv)):
        if kp is not None and kv is not None:
            for joint in own:
                _position_servo(spec, joint, kp, kv, is_alone=servo.kp is not None)
    if base := environment.mobile_base:
        for joint in map(spec.joint, base.joints):
            joint.armature, kv = _BASE_INERTIA, _BASE_INERTIA / base.response_s
            _actuate(spec, joint, kv, [0, 0, -kv]).name = f"{joint.name} speed"


def _position_servo(spec: mujoco.MjSpec, joint: Any, kp: float, kv: float, is_alone: bool) -> None:
    # Armature of one step's damping makes Euler's step the implicit one, which a stiff servo
    # needs. Unlike MuJoCo's implicit integrators, it lets limits and contacts feel the servo too.
    if is_alone:  # else the model's own actuators may need its integrator
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
    joint.armature += spec.option.timestep * kv + spec.option.timestep**2 * kp
    _actuate(spec, joint, kp, [0, -kp, -kv])


def _actuate(spec: mujoco.MjSpec, joint: Any, gain: float, bias: list[float]) -> Any:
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

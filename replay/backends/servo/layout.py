"""Finding the arms that an environment names in its model."""

from typing import Any

import mujoco
import numpy as np

from replay.backends.physics.layout import Arm, Frame, Layout
from replay.backends.servo.environment import ArmSpec
from replay.backends.servo.setup import ServoSetup
from replay.core import quaternions

# From a link that looks along x with z up, to OpenGL's camera, which looks along -z with y up.
_LINK_TO_OPENGL_WXYZ = np.array([0.5, 0.5, -0.5, -0.5])


class ServoLayout(Layout):
    """Each arm has the frames `<arm>_eef`, `<arm>_grasp`, `<arm>_base` and maybe `<arm>_camera`."""

    def __init__(self, model: mujoco.MjModel, setup: ServoSetup) -> None:
        objects = setup.task.objects if setup.task else {}
        self._object_names = {item.body: name for name, item in objects.items()}
        super().__init__(model, setup.task.success if setup.task else None)
        self.environment = environment = setup.environment
        frames: dict[str, Frame] = {}
        base_and_lift = np.array(
            [model.joint(name).id for name in environment.base_and_lift_joints], np.int64
        )
        self.base = base_and_lift[: environment.twist_width]
        groups = []
        if len(base_and_lift):
            groups.append(
                self._new_group("the base", self.subtree(model.jnt_bodyid[base_and_lift].min()))
            )
        self.arms = [self._arm(name, spec, frames) for name, spec in environment.arms.items()]
        groups += [group for arm in self.arms for group in (arm.group, arm.gripper_group)]
        self._index(is_robot=np.isin(self.body_group, groups))
        self.frames |= frames
        self.landmarks = model.jnt_bodyid[self.arm_joints].tolist()
        if len(self.base):
            self.joint_groups["base"] = self.base
        if environment.lift:
            self.joint_groups["lift"] = base_and_lift[-1:]
            self.frames["lift"] = Frame.of_body(model.jnt_bodyid[base_and_lift[-1]])
        self.joint_groups |= {f"{arm.name}_gripper": arm.fingers[:1] for arm in self.arms}

    def _body_name(self, body: int) -> str:
        name = super()._body_name(body)
        return self._object_names.get(name, name)

    def _arm(self, name: str, spec: ArmSpec, frames: dict[str, Frame]) -> Arm:
        """Return the arm, and add its frames to `frames`."""
        model, prefix = self.model, self.environment.prefix(name)
        joints, fingers = (
            np.array([model.joint(prefix + joint).id for joint in names], np.int64)
            for names in (spec.joints, spec.fingers)
        )
        hand = model.body(prefix + spec.tool.body)
        tool_m, wxyz = np.array(spec.tool.position_m), np.array(spec.tool.rotation_wxyz)
        grasp_m = tool_m + quaternions.rotate(wxyz, np.array(spec.grasp_m))
        frames[f"{name}_eef"] = Frame(hand.id, tool_m, hand.id, wxyz)
        frames[f"{name}_grasp"] = Frame(hand.id, grasp_m, hand.id, wxyz)
        root = model.jnt_bodyid[self.base[-1]] if len(self.base) else hand.rootid[0]
        frames[f"{name}_base"] = Frame.of_body(root)
        if spec.camera and (camera := self._camera(prefix + spec.camera)):
            frames[f"{name}_camera"] = camera

        hand_pose: Any = self.scratch.body(hand.id)
        tip_m = hand_pose.xpos + quaternions.rotate(hand_pose.xquat, grasp_m)
        bodies = model.jnt_bodyid[joints]
        return Arm(
            name=name,
            hand_body=hand.id,
            joints=joints,
            fingers=fingers,
            finger_mm_per_unit=self._mm_per_unit(fingers, tip_m),
            group=self._new_group(name, self.subtree(bodies.min())),
            gripper_group=self._new_group(f"{name}'s gripper", self.subtree(bodies.max())),
        )

    def _camera(self, name: str) -> Frame | None:
        """Return the OpenGL frame of the camera or the link with this name, or None."""
        model = self.model
        if (camera := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, name)) >= 0:
            body = int(model.cam_bodyid[camera])
            return Frame(body, model.cam_pos[camera].copy(), body, model.cam_quat[camera].copy())
        if (body := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, name)) >= 0:
            return Frame(body, np.zeros(3), body, _LINK_TO_OPENGL_WXYZ)
        return None

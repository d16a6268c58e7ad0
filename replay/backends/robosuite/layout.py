"""Finding the arms of a robosuite model by the names of its elements."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from replay.backends.physics.layout import Arm, Frame, Layout
from replay.backends.robosuite.environment import FrameSpec, RobosuiteEnvironment
from replay.core.errors import Unverifiable

_GRIP_SITE = re.compile(r"(gripper(\d+)_(?:(right|left)_)?)grip_site")
_BASE_AXES = ("forward", "side", "yaw")
_OBJECT_SUFFIX = re.compile(r"_(main|root)$")


@dataclass(frozen=True)
class RobosuiteArm(Arm):
    """An arm, named as in the observations: robot0, or robot0_left on a two-armed robot."""

    robot: int
    side: str
    gripper_prefix: str
    site: int


class RobosuiteLayout(Layout):
    arms: Sequence[RobosuiteArm]

    def __init__(self, model: mujoco.MjModel, environment: RobosuiteEnvironment) -> None:
        super().__init__(model, environment.success)
        self.environment = environment
        self.arms = self._find_arms()
        robot_roots = [model.body_rootid[arm.hand_body] for arm in self.arms]
        self._index(is_robot=np.isin(model.body_rootid, robot_roots))
        self._add_frames()
        # By robot, the joints that slide a mobile base forward and sideways, and turn it.
        self.mobile_bases: dict[int, list[int]] = {}
        for arm in self.arms:
            names = [f"mobilebase{arm.robot}_joint_mobile_{axis}" for axis in _BASE_AXES]
            joints = [mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, name) for name in names]
            if min(joints) >= 0:
                self.mobile_bases[arm.robot] = joints
        for robot in {arm.robot for arm in self.arms}:
            if len(joints := [arm.joints for arm in self.arms if arm.robot == robot]) > 1:
                self.joint_groups[f"robot{robot}"] = np.unique(np.concatenate(joints))

    def _body_name(self, body: int) -> str:
        return _OBJECT_SUFFIX.sub("", super()._body_name(body))

    def _find_arms(self) -> list[RobosuiteArm]:
        model = self.model
        names = [model.site(site).name for site in range(model.nsite)]
        matches = {site: m for site, name in enumerate(names) if (m := _GRIP_SITE.fullmatch(name))}
        if not matches:
            raise Unverifiable(
                "The model has no site named like gripper0_grip_site, so it is not a robosuite "
                "scene of release 1.0 or later."
            )
        arms = []
        for site, match in matches.items():
            prefix, robot, side = match[1], int(match[2]), match[3] or "right"
            has_one_arm = sum(int(other[2]) == robot for other in matches.values()) == 1
            name = f"robot{robot}" if has_one_arm else f"robot{robot}_{side}"
            chain = self.ancestry(model.site_bodyid[site])
            gripper_bodies = [
                body for body in chain if model.body(body).name.startswith(prefix)
            ] or chain[:1]
            hand = int(model.body_parentid[gripper_bodies[-1]])
            in_gripper = self.subtree(gripper_bodies[-1])
            fingers = np.flatnonzero(in_gripper[model.jnt_bodyid] & self._is_scalar)
            in_chain = np.isin(model.jnt_bodyid, self.ancestry(hand))
            group = int(self.body_group[hand])
            self.group_names[group] = f"robot{robot}"
            arms.append(
                RobosuiteArm(
                    name=name,
                    robot=robot,
                    side=side,
                    gripper_prefix=prefix,
                    site=site,
                    hand_body=hand,
                    joints=np.flatnonzero(in_chain & self._is_scalar),
                    fingers=fingers,
                    finger_mm_per_unit=self._mm_per_unit(fingers, self.scratch.site_xpos[site]),
                    group=group,
                    gripper_group=self._new_group(f"{name}'s gripper", in_gripper),
                )
            )
        return arms

    def _frame(self, spec: FrameSpec) -> Frame:
        element = getattr(self.model, spec.type)(spec.name)
        if spec.type == "body":
            return Frame.of_body(element.id)
        body = int(element.bodyid[0])
        return Frame(body, element.pos.copy(), body, element.quat.copy())

    def _add_frames(self) -> None:
        for arm in self.arms:
            site = self._frame(FrameSpec(type="site", name=self.model.site(arm.site).name))
            self.frames[f"{arm.name}_eef_site"] = site
            # robosuite logs the site's position with the hand's axes.
            self.frames[f"{arm.name}_eef"] = replace(
                Frame.of_body(arm.hand_body),
                origin_body=site.origin_body,
                origin_in_body_m=site.origin_in_body_m,
            )
            base = f"mobilebase{arm.robot}_center"
            if mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_SITE, base) >= 0:
                self.frames[f"robot{arm.robot}_base"] = self._frame(
                    FrameSpec(type="site", name=base)
                )
        for name, spec in self.environment.frames.items():
            try:
                self.frames[name] = self._frame(spec)
            # a variant of the task lacks it, so columns that use the frame stay unchecked
            except KeyError:
                self.frames.pop(name, None)

"""Which parts of a robosuite model are arms, fingers and objects."""

import re
from dataclasses import dataclass

import mujoco
import numpy as np

from replay.arrays import Floats, Ints
from replay.environments.schema import Environment, FrameSpec
from replay.errors import Unverifiable

_GRIP_SITE = re.compile(r"(gripper(\d+)_(?:(right|left)_)?)grip_site")
_OBJECT_SUFFIX = re.compile(r"_(main|root)$")
_FREE, _BALL, _SLIDE, _HINGE = (int(kind) for kind in mujoco.mjtJoint.__members__.values())
_NO_OFFSET_M, _NO_TURN_WXYZ = np.zeros(3), np.array([1.0, 0, 0, 0])


@dataclass(frozen=True)
class Frame:
    """A point on one body, and axes fixed to that body or another."""

    origin_body: int
    origin_in_body_m: Floats
    axes_body: int
    axes_in_body_wxyz: Floats


@dataclass(frozen=True)
class Arm:
    name: str  # as observations have it: robot0, or robot0_left on a robot with two arms
    robot: int
    side: str
    gripper_prefix: str
    site: int
    hand_body: int
    joints: Ints  # from the base to the hand
    fingers: Ints
    finger_mm_per_unit: Floats  # how far a fingertip moves with each joint
    group: int
    gripper_group: int


@dataclass(frozen=True)
class FreeObject:
    name: str
    body: int
    joint: int


class Layout:
    def __init__(self, model: mujoco.MjModel, environment: Environment) -> None:
        self.model = model
        self.environment = environment
        self.scratch = mujoco.MjData(model)  # for kinematics, apart from any simulation
        # Contacts are recorded between groups: each top-level body, and each gripper on its own.
        roots, self.body_group = np.unique(model.body_rootid, return_inverse=True)
        self.group_names = ["floor", *(self._short_name(int(root)) for root in roots[1:])]
        self.arms = self._find_arms()

        robot_roots = [model.body_rootid[arm.hand_body] for arm in self.arms]
        others = np.flatnonzero(~np.isin(model.body_rootid[model.jnt_bodyid], robot_roots))
        self.objects = [
            FreeObject(self._short_name(model.jnt_bodyid[j]), int(model.jnt_bodyid[j]), int(j))
            for j in others
            if model.jnt_type[j] in (_FREE, _BALL)
        ]
        self.articulations = {
            model.joint(j).name or f"joint {j}": int(j)
            for j in others
            if model.jnt_type[j] in (_SLIDE, _HINGE)
        }
        self.frames = self._find_frames()
        self.joint_groups = self._find_joint_groups()

    def is_slide(self, joint: int) -> bool:
        return bool(self.model.jnt_type[joint] == _SLIDE)

    def is_free(self, joint: int) -> bool:
        return bool(self.model.jnt_type[joint] == _FREE)

    def qpos_of(self, joints: Ints) -> Ints:
        return np.asarray(self.model.jnt_qposadr[joints], dtype=np.int64)

    def dofs_of(self, joints: Ints) -> Ints:
        return np.asarray(self.model.jnt_dofadr[joints], dtype=np.int64)

    @property
    def arm_joints(self) -> Ints:
        return np.unique(np.concatenate([arm.joints for arm in self.arms]))

    def _short_name(self, body: int) -> str:
        return _OBJECT_SUFFIX.sub("", self.model.body(body).name) or f"body {body}"

    def _ancestry(self, body: int) -> list[int]:
        """The body, its parent, and so on up to the world, which is left out."""
        bodies = []
        while body:
            bodies.append(int(body))
            body = self.model.body_parentid[body]
        return bodies

    def _find_arms(self) -> list[Arm]:
        model = self.model
        names = [model.site(site).name for site in range(model.nsite)]
        matches = {site: m for site, name in enumerate(names) if (m := _GRIP_SITE.fullmatch(name))}
        if not matches:
            raise Unverifiable(
                "The model has no site named like gripper0_grip_site, so it is not a robosuite "
                "scene of release 1.0 or later."
            )
        data = self.scratch
        mujoco.mj_kinematics(model, data)
        is_scalar = np.isin(model.jnt_type, (_SLIDE, _HINGE))
        arms = []
        for site, match in matches.items():
            prefix, robot, side = match[1], int(match[2]), match[3] or "right"
            is_alone = sum(int(other[2]) == robot for other in matches.values()) == 1
            name = f"robot{robot}" if is_alone else f"robot{robot}_{side}"
            chain = self._ancestry(model.site_bodyid[site])
            own = [body for body in chain if model.body(body).name.startswith(prefix)] or chain[:1]
            hand = int(model.body_parentid[own[-1]])
            in_gripper = np.array([own[-1] in self._ancestry(b) for b in range(model.nbody)])
            fingers = np.flatnonzero(in_gripper[model.jnt_bodyid] & is_scalar)
            lever_m = np.linalg.norm(data.xanchor[fingers] - data.site_xpos[site], axis=1)

            group = int(self.body_group[hand])
            self.group_names[group] = f"robot{robot}"
            self.body_group[in_gripper] = len(self.group_names)
            self.group_names.append(f"{name}'s gripper")
            arms.append(
                Arm(
                    name=name,
                    robot=robot,
                    side=side,
                    gripper_prefix=prefix,
                    site=site,
                    hand_body=hand,
                    joints=np.flatnonzero(
                        np.isin(model.jnt_bodyid, self._ancestry(hand)) & is_scalar
                    ),
                    fingers=fingers,
                    finger_mm_per_unit=1000
                    * np.where(model.jnt_type[fingers] == _SLIDE, 1, lever_m),
                    group=group,
                    gripper_group=len(self.group_names) - 1,
                )
            )
        return arms

    def _frame(self, spec: FrameSpec) -> Frame:
        element = getattr(self.model, spec.type)(spec.name)
        if spec.type == "body":
            return Frame(element.id, _NO_OFFSET_M, element.id, _NO_TURN_WXYZ)
        body = int(element.bodyid[0])
        return Frame(body, element.pos.copy(), body, element.quat.copy())

    def _find_frames(self) -> dict[str, Frame]:
        frames = {o.name: Frame(o.body, _NO_OFFSET_M, o.body, _NO_TURN_WXYZ) for o in self.objects}
        for arm in self.arms:
            site = self._frame(FrameSpec(type="site", name=self.model.site(arm.site).name))
            frames[f"{arm.name}_eef_site"] = site
            # robosuite logs the site's position with the hand's axes.
            frames[f"{arm.name}_eef"] = Frame(
                site.origin_body, site.origin_in_body_m, arm.hand_body, _NO_TURN_WXYZ
            )
        for name, spec in self.environment.frames.items():
            try:
                frames[name] = self._frame(spec)
            except KeyError:  # a variant of the task; what refers to the frame is left unchecked
                frames.pop(name, None)
        return frames

    def _find_joint_groups(self) -> dict[str, Ints]:
        groups = {name: np.array([joint]) for name, joint in self.articulations.items()}
        for arm in self.arms:
            groups[arm.name] = arm.joints
            groups[f"{arm.name}_gripper"] = arm.fingers
        for robot in {arm.robot for arm in self.arms}:
            if len(own := [arm.joints for arm in self.arms if arm.robot == robot]) > 1:
                groups[f"robot{robot}"] = np.unique(np.concatenate(own))
        return groups

"""Which parts of a model are arms, fingers and objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from replay.backends.physics.success_rules import SuccessRule
from replay.core.arrays import Flags, Floats, Ints

_FREE, _BALL, _SLIDE, _HINGE = (int(kind) for kind in mujoco.mjtJoint.__members__.values())


@dataclass(frozen=True)
class Frame:
    """A point on one body, and axes fixed to that body or another."""

    origin_body: int
    origin_in_body_m: Floats
    axes_body: int
    axes_in_body_wxyz: Floats

    @classmethod
    def of_body(cls, body: int) -> "Frame":
        return cls(body, np.zeros(3), body, np.array([1.0, 0, 0, 0]))


@dataclass(frozen=True)
class Arm:
    """An arm's joints, fingers and contact groups in a model."""

    name: str
    hand_body: int
    joints: Ints  # from the base to the hand
    fingers: Ints
    finger_mm_per_unit: Floats  # how far a fingertip moves with each joint
    group: int  # the contact group of the arm's links
    gripper_group: int  # and that of its gripper


@dataclass(frozen=True)
class FreeObject:
    """An object that hangs on a free or a ball joint."""

    name: str
    body: int
    joint: int


class Layout:
    """The arms, objects, frames and contact groups of a model.

    A subclass finds the arms, and then calls `_index`.
    """

    arms: Sequence[Arm]
    landmarks: Sequence[int] = ()  # bodies that a video keeps in view, besides tools and objects

    def __init__(self, model: mujoco.MjModel, success: SuccessRule | None) -> None:
        self.model = model
        self.success = success
        self.scratch = mujoco.MjData(model)  # for kinematics, separate from any simulation
        mujoco.mj_kinematics(model, self.scratch)
        # Contacts are recorded between groups: each top-level body, and each gripper on its own.
        roots, self.body_group = np.unique(model.body_rootid, return_inverse=True)
        self.group_names = ["floor", *(self._body_name(int(root)) for root in roots[1:])]
        self._is_scalar = np.isin(model.jnt_type, (_SLIDE, _HINGE))

    def _index(self, is_robot: Flags) -> None:
        """Index the objects, frames and joint groups. Any other body that moves is an object."""
        model = self.model
        others = np.flatnonzero(~is_robot[model.jnt_bodyid])
        self.objects = [
            FreeObject(self._body_name(model.jnt_bodyid[j]), int(model.jnt_bodyid[j]), int(j))
            for j in others[~self._is_scalar[others]]
        ]
        self.articulations = {
            model.joint(j).name or f"joint {j}": int(j) for j in others[self._is_scalar[others]]
        }
        self.frames = {item.name: Frame.of_body(item.body) for item in self.objects}
        self.joint_groups = {name: np.array([j]) for name, j in self.articulations.items()}
        for arm in self.arms:
            self.joint_groups[arm.name] = arm.joints
            self.joint_groups[f"{arm.name}_gripper"] = arm.fingers

    def is_slide(self, joint: int) -> bool:
        return bool(self.model.jnt_type[joint] == _SLIDE)

    def is_free(self, joint: int) -> bool:
        return bool(self.model.jnt_type[joint] == _FREE)

    def qpos_of(self, joints: Ints | list[int]) -> Ints:
        return np.asarray(self.model.jnt_qposadr[joints], dtype=np.int64)

    def dofs_of(self, joints: Ints | list[int]) -> Ints:
        return np.asarray(self.model.jnt_dofadr[joints], dtype=np.int64)

    @property
    def arm_joints(self) -> Ints:
        return np.unique(np.array([j for arm in self.arms for j in arm.joints], np.int64))

    def _body_name(self, body: int) -> str:
        return str(self.model.body(body).name or f"body {body}")

    def _new_group(self, name: str, bodies: Flags) -> int:
        """Move the bodies into a new contact group, and return its index."""
        self.body_group[bodies] = len(self.group_names)
        self.group_names.append(name)
        return len(self.group_names) - 1

    def _mm_per_unit(self, fingers: Ints, tip_m: Floats) -> Floats:
        """Return how far a fingertip moves for one metre or radian of each finger joint."""
        lever_m = np.linalg.norm(self.scratch.xanchor[fingers] - tip_m, axis=1)
        return 1000 * np.where(self.model.jnt_type[fingers] == _SLIDE, 1, lever_m)

    def subtree(self, top: int) -> Flags:
        """Return a mask of the body `top` and all its descendants."""
        return np.array([top in self.ancestry(body) for body in range(self.model.nbody)])

    def ancestry(self, body: int) -> list[int]:
        """Return the body, its parent, and so on up to but excluding the world."""
        bodies = []
        while body:
            bodies.append(int(body))
            body = self.model.body_parentid[body]
        return bodies

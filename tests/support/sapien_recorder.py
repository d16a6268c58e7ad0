"""RoboTwin files recorded by SAPIEN, driven and logged the way RoboTwin does it.

Nothing of the product is used.
"""

import tempfile
import warnings
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

EMBODIMENTS = ["aloha-agilex", "ARX-X5", "franka-panda", "piper", "ur5-wsg"]
SIDES = ("left", "right")
STRIDE, TIMESTEP_S = 15, 1 / 250
_INERTIAL = """<inertial><mass value="2"/>
<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>"""
_LINK_TO_OPENGL = np.array([[0, 0, -1, 0], [-1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])


def without_meshes(urdf):
    robot = ElementTree.parse(urdf).getroot()
    for link in robot.findall("link"):
        for part in (*link.findall("visual"), *link.findall("collision")):
            link.remove(part)
    return robot


class Rig:
    def __init__(self, folder, arm_distance_m=0.7):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # it has no Vulkan, and needs none
            import sapien
        self._sapien = sapien
        config = self.config = yaml.safe_load((folder / "config.yml").read_text())
        self.scene = sapien.Scene([sapien.physx.PhysxCpuSystem()])
        self.scene.set_timestep(TIMESTEP_S)
        self.robots = []
        for index in range(1 if config["dual_arm"] else 2):
            pose = np.array(config["robot_pose"][: index + 1][-1], float)
            pose[0] += 0 if config["dual_arm"] else (index - 0.5) * arm_distance_m
            robot = self._load(folder / config["urdf_path"], config["move_group"])
            robot.set_root_pose(sapien.Pose(pose[:3], pose[3:] / np.linalg.norm(pose[3:])))
            for joint in robot.get_active_joints():
                joint.set_drive_property(config["joint_stiffness"], config["joint_damping"])
                if config["dual_arm"]:
                    joint.set_friction(0.3)  # six times the default trails as real episodes do
            self.robots.append(robot)
        self.robots *= 2 if config["dual_arm"] else 1
        self.joints = [
            [robot.find_joint_by_name(name) for name in names]
            for robot, names in zip(self.robots, config["arm_joints_name"], strict=True)
        ]
        self.targets, self.grippers = np.array(config["homestate"], float), np.ones(2)
        for robot, joints, home in zip(self.robots, self.joints, self.targets, strict=True):
            qpos = robot.get_qpos()
            qpos[[robot.get_active_joints().index(joint) for joint in joints]] = home
            robot.set_qpos(qpos)
        self.rows = []
        for _ in range(100):
            self._step(np.zeros_like(self.targets))

    def _load(self, urdf, hands):
        robot = without_meshes(urdf)
        for link in robot.findall("link"):
            if link.find("inertial") is None and link.get("name").startswith("panda_link"):
                link.append(ElementTree.fromstring(_INERTIAL))  # SAPIEN would weigh its mesh
            if link.get("name") in hands:
                ball = '<collision><geometry><sphere radius="0.03"/></geometry></collision>'
                link.append(ElementTree.fromstring(ball))
        loader = self.scene.create_urdf_loader()
        loader.fix_root_link = True
        with tempfile.TemporaryDirectory() as folder:
            ElementTree.ElementTree(robot).write(Path(folder) / "robot.urdf")
            return loader.load(str(Path(folder) / "robot.urdf"))

    def add_wall(self, point_m, normal):
        """A fixed plate, which stops a hand's centre at `point_m`."""
        builder = self.scene.create_actor_builder()
        builder.add_box_collision(half_size=[0.08, 0.08, 0.01])
        turn = Rotation.align_vectors([normal], [[0, 0, 1]])[0]
        centre_m = np.array(point_m) - 0.04 * turn.apply([0, 0, 1])
        builder.set_initial_pose(self._sapien.Pose(centre_m, np.roll(turn.as_quat(), 1)))
        builder.build_static()

    def _step(self, speeds):
        config = self.config
        for side, robot in enumerate(self.robots):
            robot.set_qf(robot.compute_passive_force(gravity=True, coriolis_and_centrifugal=True))
            for joint, target, speed in zip(
                self.joints[side], self.targets[side], speeds[side], strict=True
            ):
                joint.set_drive_target(target)
                joint.set_drive_velocity_target(speed)
            finger = np.interp(self.grippers[side], (0, 1), config["gripper_scale"])
            gripper = config["gripper_name"][side]
            for name, factor, offset in [(gripper["base"], 1, 0), *gripper["mimic"]]:
                robot.find_joint_by_name(name).set_drive_target(factor * finger + offset)
        self.scene.step()

    def measured(self):
        return np.array(
            [
                [robot.get_qpos()[robot.get_active_joints().index(joint)] for joint in joints]
                for robot, joints in zip(self.robots, self.joints, strict=True)
            ],
            float,
        )

    def move(self, goal, steps, grippers=None, log_within=True):
        """One planned motion. As RoboTwin's, it starts from the measured joints."""
        start, first_grippers = self.measured(), self.grippers
        grippers = first_grippers if grippers is None else np.array(grippers, float)
        if log_within:
            self.log()
        for step in range(steps):
            time = step / (steps - 1)
            self.targets = start + (goal - start) * (3 * time**2 - 2 * time**3)
            self.grippers = first_grippers + time * (grippers - first_grippers)
            speeds = (goal - start) * 6 * time * (1 - time) / ((steps - 1) * TIMESTEP_S)
            self._step(speeds)
            if log_within and step % STRIDE == 0:
                self.log()
        self.log()

    def endpose(self, side, is_grasp=False):
        config = self.config
        pose = self.robots[side].find_joint_by_name(config["ee_joints"][side]).global_pose
        axes = pose.to_transformation_matrix()[:3, :3].astype(float)
        axes = axes @ np.array(config["global_trans_matrix"]) @ np.array(config["delta_matrix"])
        ahead_m = config["gripper_bias"] - (0 if is_grasp else 0.12)
        return pose.p + ahead_m * axes[:, 0], Rotation.from_matrix(axes)

    def log(self):
        vector = np.column_stack([self.targets, self.grippers]).ravel()
        row, older = {"joint_action/vector": vector}, []
        for index, side in enumerate(SIDES):
            position_m, turn = self.endpose(index)
            robot = self.robots[index]
            link = robot.find_link_by_name(f"{side}_camera") or robot.find_link_by_name("camera")
            to_world = link.get_entity_pose().to_transformation_matrix() @ _LINK_TO_OPENGL
            row |= {
                f"joint_action/{side}_arm": self.targets[index].copy(),
                f"joint_action/{side}_gripper": self.grippers[index],
                f"endpose/{side}_endpose": [*position_m, *np.roll(turn.as_quat(), 1)],
                f"endpose/{side}_gripper": self.grippers[index],
                f"observation/{side}_camera/cam2world_gl": to_world,
                f"observation/{side}_camera/extrinsic_cv": np.linalg.inv(
                    to_world @ np.diag([1, -1, -1, 1])
                )[:3],
                f"observation/{side}_camera/intrinsic_cv": [
                    [359, 0, 160],
                    [0, 359, 120],
                    [0, 0, 1],
                ],
            }
            older += [*self.endpose(index, True)[0], *turn.as_euler("xyz"), self.grippers[index]]
        self.rows.append(row | {"older endpose": older})

    def columns(self, layout="stock"):
        columns = {key: np.array([row[key] for row in self.rows], float) for key in self.rows[0]}
        older = columns.pop("older endpose")
        if layout == "older":
            kept = {key: values for key, values in columns.items() if "endpose" not in key}
            return kept | {"endpose": older}
        return columns

    def random_goal(self, random, swing_rad):
        limits = np.array([[joint.get_limits()[0] for joint in joints] for joints in self.joints])
        goal = self.targets + random.uniform(-swing_rad, swing_rad, self.targets.shape)
        return np.clip(goal, limits[..., 0] + 0.1, limits[..., 1] - 0.1)


def pick_and_place(folder, seed=0, steps=(300, 500), swing_rad=0.7):
    """Both arms move four times. They grip after the second, and let go after the third."""
    rig, random = Rig(folder), np.random.default_rng(seed)
    for grippers in (None, (0, 0), (1, 1), None):
        rig.move(rig.random_goal(random, swing_rad), random.integers(*steps))
        if grippers:
            rig.move(rig.targets, 200, grippers)
    return rig


def policy_rollout(folder, seed=0):
    """A row after each action, however long that took, with the action in a column of its own."""
    rig, random = Rig(folder), np.random.default_rng(seed)
    rig.log()
    path = np.linspace(rig.targets, rig.random_goal(random, 1.0), 60)
    goals = path + random.normal(0, 0.008, path.shape)
    for goal in goals:
        rig.move(goal, random.integers(8, 60), log_within=False)
    actions = np.concatenate([goals, np.ones((len(goals), 2, 1))], axis=2).reshape(len(goals), -1)
    actions += random.normal(0, 1e-3, actions.shape)
    return rig.columns() | {"action": np.vstack([actions, actions[-1:]])}


def pressing(folder, depth_m=0.04, seed=0):
    """The left hand is driven about that far into a fixed plate, and then leaves."""
    random = np.random.default_rng(seed)
    trial, rig = Rig(folder), Rig(folder)
    above = trial.random_goal(random, 0.7)
    trial.move(above, 400)
    start_m = trial.endpose(0)[0]
    while not 2 * depth_m < np.linalg.norm(trial.endpose(0)[0] - start_m) < 4 * depth_m:
        trial.targets = above
        trial.move(into := trial.random_goal(random, 0.25), 200)
    back_m = start_m - trial.endpose(0)[0]
    rig.move(above, 400)
    rig.add_wall(trial.endpose(0)[0] + depth_m * back_m / np.linalg.norm(back_m), back_m)
    for goal in (into, above):
        rig.move(goal, 300)
    return rig

"""Replaying an episode of joint targets."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from replay import quaternions
from replay.arrays import Flags, Floats, Ints
from replay.compare.bars import Fidelity
from replay.compare.channels import (
    Channel,
    Errors,
)
from replay.compare.consistency import contradiction
from replay.compare.contacts import Event
from replay.compare.finding import Finding
from replay.compare.joint_paths import JointPaths
from replay.compare.tracking import Tracking
from replay.compare.verdict import Verdict
from replay.episode import Episode, ServoSetup
from replay.quantity import Quantity
from replay.sim.base import Trajectory
from replay.sim.kinematics import Kinematics
from replay.sim.replayer import Replayer
from replay.sim.servo.free_play import home_action
from replay.sim.servo.hidden import COLLISION_ROUTINES, Fit, use_collisions
from replay.sim.servo.log import ServoLog
from replay.sim.servo.simulator import ServoSimulator

_HANDOVER_M = 0.2  # between two grasps, at which one can touch what the other holds
_IDLE_MM = 1.0
_SAME_ROBOT_M, _SAME_ROBOT_RAD = 0.002, 0.002


class ServoReplayer(Replayer):
    episode: Episode[ServoSetup]
    simulator: ServoSimulator
    log: ServoLog

    def __init__(self, episode: Episode[ServoSetup]) -> None:
        fit = self._fit = Fit(episode)
        self.episode, self.simulator, self.log = fit.episode, fit.simulator, fit.log
        self.assumed = [*episode.assumed, *fit.assumed, *self.log.assumed]
        self.unchecked = [*self._unlogged_objects(), *self.log.unchecked, *episode.unchecked]

    @property
    def _lacks_objects(self) -> bool:
        """Whether the recorded scene may hold something that the replay's does not."""
        is_ours = self.episode.setup.environment.recorded_in == "mujoco"
        return self.simulator.lacks_objects or not is_ours

    def _unlogged_objects(self) -> list[str]:
        if not self._lacks_objects:
            return []
        others = "other objects" if self.log.objects else "objects"
        return [f"{others}: their poses are not logged, so the replay has none of them"]

    def reset(self) -> None:
        self._fit.reset()

    def one_step_variants(self) -> Iterator[Trajectory]:
        model = self.simulator.layout.model
        flags = model.opt.disableflags, model.opt.enableflags
        for routine in COLLISION_ROUTINES:
            use_collisions(model, routine)
            variant = self.one_step()
            model.opt.disableflags, model.opt.enableflags = flags
            yield variant
        yield from super().one_step_variants()

    def fidelity(self) -> Fidelity:
        environment, log = self.episode.setup.environment, self.log
        is_exact = environment.recorded_in == "mujoco" and log.measured_arms == list(
            log.tool_frames
        )
        return Fidelity(log.precision, has_our_dynamics=is_exact)

    def _within_reach(self) -> dict[str, Flags]:
        """By arm and row: from where it first comes near an unlogged object, or its holder."""
        setup, log = self.episode.setup, self.log
        grasps_m = {arm: log.states.position_m(f"{arm}_grasp") for arm in setup.environment.arms}
        if not self._lacks_objects and not setup.object_starts:
            return {arm: np.zeros(log.rows, bool) for arm in grasps_m}
        ceiling_m = setup.environment.unlogged_below_m
        ceiling_m = np.inf if ceiling_m is None else ceiling_m
        low = {arm: np.logical_or.accumulate(m[:, 2] < ceiling_m) for arm, m in grasps_m.items()}
        reach = dict(low)
        for arm, holder in product(grasps_m, repeat=2):
            is_near = np.linalg.norm(grasps_m[arm] - grasps_m[holder], axis=1) < _HANDOVER_M
            reach[arm] = reach[arm] | np.logical_or.accumulate(is_near & low[holder])
        return reach

    def _stuck_rad(self, joints: Ints) -> Floats:
        """How far the recorder's friction, which grows with the load, can keep each off target."""
        model, friction = self.simulator.layout.model, self.episode.setup.environment.friction
        weight_n = model.body_subtreemass[model.jnt_bodyid[joints]] * np.linalg.norm(
            model.opt.gravity
        )
        return (friction.nm + friction.nm_per_n * weight_n) / self.simulator.stiffness(joints)

    def _trackings(self, replayed: Kinematics) -> Iterator[Tracking]:
        environment, log = self.episode.setup.environment, self.log
        tolerances, reach = self.episode.tolerances.by_channel_kind(), self._within_reach()
        measured = {
            channel: values[: log.rows] for channel, values in log.measure(replayed).items()
        }
        for arm, frame in log.tool_frames.items():
            column = environment.action_slices()[arm].stop - 1
            opening = np.clip(log.commands[:, column], 0, 1) * bool(environment.arms[arm].fingers)
            joints = self.simulator.layout.joint_groups[arm]
            moves = np.linalg.norm(log.commanded.jacobian(frame, joints), axis=3) @ self._stuck_rad(
                joints
            )
            stuck = {"eef_position_mm": 1000 * moves[0], "eef_rotation_deg": np.degrees(moves[1])}
            yield Tracking(arm, log.measurements, measured, tolerances, stuck, opening, reach[arm])

    def _joint_paths(self, arm: str, replayed: Kinematics) -> JointPaths:
        layout, quantity = self.simulator.layout, Quantity(kind="joints", of=arm)
        joints = layout.joint_groups[arm]
        names = [layout.model.joint(joint).name for joint in joints]
        paths = self.log.states.value(quantity), replayed.value(quantity)[: self.log.rows]
        return JointPaths(arm, names, *paths, self._stuck_rad(joints))

    def unseen_events(self, replayed: Kinematics) -> Mapping[str, Event]:
        if not self.fidelity().has_our_dynamics:
            return {t.arm: event for t in self._trackings(replayed) if (event := t.event())}
        reach = self._within_reach()
        return {arm: Event.unlogged(int(r.argmax()), arm) for arm, r in reach.items() if r.any()}

    def findings(
        self, replayed: Kinematics, step_errors: Errors | None, unchecked: list[str]
    ) -> list[Finding]:
        log = self.log
        found = [contradiction(duplicate, "the other observations") for duplicate in log.duplicates]
        idle = [arm for arm in log.tool_frames if self._is_idle(arm)]
        unchecked += [f"how {arm} follows its actions: it does not move" for arm in idle]
        for tracking in () if self.fidelity().has_our_dynamics else self._trackings(replayed):
            paths = self._joint_paths(tracking.arm, replayed)
            found += [*tracking.contradicts(log.measure(log.commanded)), *tracking.strays()]
            found += [*paths.findings(), *(tracking.jumps(step_errors) if step_errors else ())]
            if not paths.shows_timing and tracking.arm not in idle:
                unchecked.append(f"the timing of {tracking.arm}: it moves too little")
        return [finding for finding in found if finding is not None]

    def _is_idle(self, arm: str) -> bool:
        positions_m = self.log.measurements[Channel("eef_position_mm", arm)]
        return bool(1000 * np.ptp(positions_m, axis=0).max() < _IDLE_MM)

    def doubt(self, verdict: Verdict) -> str | None:
        setup = self.episode.setup
        if verdict != "mismatched":
            return None
        if setup.is_real_robot and setup.environment.recorded_in == "mujoco":
            return (
                f"A real robot made this recording, and {setup.environment.name} has a simulated "
                "one's servos. Supply an environment with the real gains and tolerances."
            )
        if setup.robot_is_assumed and not self._is_recognised():
            return (
                f"The first row does not look like {setup.environment.name}. If it is another "
                f"robot, supply it with --env; --env {setup.environment.name} confirms this one."
            )
        return None

    def _is_recognised(self) -> bool:
        """Whether a first tool position or rotation is one that this robot would have."""
        log, layout = self.log, self.simulator.layout
        actions = [home_action(layout.environment), *log.commands[: not log.measured_arms]]
        qpos = self.simulator.qpos_at(np.array(actions))
        candidates = Kinematics(layout, qpos, np.zeros((len(qpos), layout.model.nv)))
        for arm, frame in product(log.tool_frames, log.tool_frames.values()):
            position_m, wxyz = (
                log.measurements[Channel(kind, arm)][0]
                for kind in ("eef_position_mm", "eef_rotation_deg")
            )
            poses = candidates.poses(frame)
            if (np.linalg.norm(poses.position_m - position_m, axis=1) < _SAME_ROBOT_M).any():
                return True
            if (quaternions.angle_between_rad(poses.rotation_wxyz, wxyz) < _SAME_ROBOT_RAD).any():
                return True
        return False

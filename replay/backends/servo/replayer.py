"""Replaying an episode of joint targets."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.replayer import Replayer
from replay.backends.servo.commands import action_parts
from replay.backends.servo.hidden_state import COLLISION_ROUTINES, FittedEpisode, use_collisions
from replay.backends.servo.log import ServoLog
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.task_simulation import home_action
from replay.backends.servo.tools import commanded_pose_findings, pose_channels
from replay.backends.simulator import Trajectory
from replay.checks import unlogged_objects
from replay.checks.action_values import beyond_range, openings_out_of_range
from replay.checks.consistency import contradiction
from replay.checks.contacts import Event
from replay.checks.joint_paths import JointPaths
from replay.checks.thresholds import Noise
from replay.checks.tracking import Tracking
from replay.checks.verdict import Verdict
from replay.core import quaternions
from replay.core.arrays import Flags, Floats, Ints
from replay.core.channels import Channel, Errors, Measurements, errors_between
from replay.core.episode import FLOAT32_PRECISION, Episode, ServoSetup
from replay.core.findings import Finding
from replay.core.quantity import Quantity

_HANDOVER_M = 0.2  # between two grasps, at which one can touch what the other holds
_SETTLING_ROWS = 5
_FAR_BEYOND_RAD = 1.0
_HELD_OPEN = 0.15  # of its travel, by which a gripper stays wider than commanded
_SAME_ROBOT_M, _SAME_ROBOT_RAD = 0.002, 0.002


def _events_of(trackings: Iterable[Tracking]) -> dict[str, Event]:
    return {tracking.arm: event for tracking in trackings if (event := tracking.event())}


class ServoReplayer(Replayer):
    episode: Episode[ServoSetup]
    simulator: ServoSimulator
    log: ServoLog

    def __init__(self, episode: Episode[ServoSetup]) -> None:
        fit = self._fit = FittedEpisode(episode)
        self.episode, self.simulator, self.log = fit.episode, fit.simulator, fit.log
        self.assumed = [*episode.assumed, *fit.assumed, *self.log.assumed]
        self.unchecked = [
            *self._unlogged_objects(),
            *self.log.unchecked,
            *fit.unchecked,
            *episode.unchecked,
        ]
        if self._starts_in_motion:
            self.unchecked.append(
                "small faults in the first steps: the start's speed is not logged"
            )
        if self.log.precision > FLOAT32_PRECISION:
            self.unchecked.append("small faults: the log is rounded")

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

    @property
    def starts_at_home(self) -> bool:
        return all(self._fit.is_home)

    @property
    def _starts_in_motion(self) -> bool:
        return not self.starts_at_home and not self.log.reset_states.has_qvel.any()

    @property
    def _gripper_places(self) -> dict[str, int]:
        parts = action_parts(self.episode.setup.environment)
        return {quantity.of: own.start for quantity, own in parts if quantity.kind == "gripper"}

    def warnings(self) -> list[str]:
        limits = self.simulator.action_low, self.simulator.action_high
        return list(beyond_range(self.episode.actions, *limits, [*self._gripper_places.values()]))

    def maybe_contact(self) -> Flags:
        """Until the servos have forgotten a wrong first speed, steps get the bars of contact."""
        return np.arange(self.log.rows) <= _SETTLING_ROWS * self._starts_in_motion - 1

    def noise(self) -> Noise:
        environment, log = self.episode.setup.environment, self.log
        is_exact = environment.recorded_in == "mujoco" and log.measured_arms == list(log.tools)
        return Noise(log.precision, has_same_dynamics=is_exact)

    def _within_reach(self) -> dict[str, Flags]:
        """By arm and row: from where it first comes near an unlogged object, or its holder."""
        setup, log = self.episode.setup, self.log
        grasps_m = {arm: log.states.position_m(f"{arm}_grasp") for arm in setup.environment.arms}
        if not self._lacks_objects and not setup.object_starts:
            return {arm: np.zeros(log.rows, bool) for arm in grasps_m}
        ceiling_m = setup.environment.unlogged_below_m
        ceiling_m = np.inf if ceiling_m is None else ceiling_m
        low = {arm: np.logical_or.accumulate(m[:, 2] < ceiling_m) for arm, m in grasps_m.items()}
        for arm in () if self.starts_at_home else log.measured_arms:  # cut from a longer episode
            fingers, spec = Channel("gripper_mm", arm), setup.environment.action_slices()[arm]
            if fingers in log.measurements:
                low[arm] |= (
                    log.commands[0, spec.stop - 1] > log.commands[1, spec.stop - 1] + _HELD_OPEN
                )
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
        for arm, tool in log.tools.items():
            column = environment.action_slices()[arm].stop - 1
            opening = np.clip(log.commands[:, column], 0, 1) * bool(environment.arms[arm].fingers)
            joints = self.simulator.layout.joint_groups[arm]
            moves = np.linalg.norm(
                log.commanded.jacobian(tool.frame, joints), axis=3
            ) @ self._stuck_rad(joints)
            stuck = {"eef_position_mm": 1000 * moves[0], "eef_rotation_deg": np.degrees(moves[1])}
            yield Tracking(
                arm,
                log.measurements,
                measured,
                log.measure(log.commanded),
                tolerances,
                stuck,
                opening,
                reach[arm],
            )

    def _joint_paths(self, arm: str, replayed: Kinematics) -> JointPaths:
        layout, quantity = self.simulator.layout, Quantity(kind="joints", of=arm)
        joints = layout.joint_groups[arm]
        names = [layout.model.joint(joint).name for joint in joints]
        paths = self.log.states.value(quantity), replayed.value(quantity)[: self.log.rows]
        return JointPaths(arm, names, *paths, self._stuck_rad(joints))

    def unseen_events(self, replayed: Kinematics) -> Mapping[str, Event]:
        if not self.noise().has_same_dynamics:
            return _events_of(self._trackings(replayed))
        reach = self._within_reach()
        return {arm: Event.unlogged(int(r.argmax()), arm) for arm, r in reach.items() if r.any()}

    def findings(
        self, replayed: Kinematics, step_errors: Errors | None, unchecked: list[str]
    ) -> list[Finding]:
        log, is_exact = self.log, self.noise().has_same_dynamics
        trackings = [] if is_exact else list(self._trackings(replayed))
        events = self.unseen_events(replayed) if is_exact else _events_of(trackings)
        found = [
            contradiction(duplicate, "the other observations")
            for duplicate in log.redundant_columns
        ]
        found += [finding for arm in log.measured_arms for finding in self._out_of_range(arm)]
        for arm, place in self._gripper_places.items():
            found += openings_out_of_range(arm, self.episode.actions[:, place])
        idle = [arm for arm in log.tools if log.is_idle(arm)]
        unchecked += [f"how {arm} follows its actions: it does not move" for arm in idle]
        if any(event.verb == "may have met" for event in events.values()):
            unchecked.append("small or slow faults of an arm after it may have met such an object")
        commanded = log.asked_by(self.episode.actions)
        for arm in self.episode.setup.environment.arms:
            found += commanded_pose_findings(self.episode, arm, commanded, True)
        if is_exact:
            found += self._under_wide_bars(step_errors, events) if step_errors else ()
        else:
            for tracking in trackings:
                paths = self._joint_paths(tracking.arm, replayed)
                found += [*tracking.contradicts(), *tracking.strays(), *paths.findings()]
                found += tracking.jumps(step_errors) if step_errors else ()
                if not paths.shows_timing and tracking.arm not in idle:
                    unchecked.append(f"the timing of {tracking.arm}: it moves too little")
                if tracking.is_on_its_targets and tracking.arm not in idle:
                    unchecked.append(
                        "the motion itself: the poses are the targets' own, to rounding"
                    )
        return [finding for finding in found if finding is not None]

    def _out_of_range(self, arm: str) -> Iterator[Finding]:
        """No step can be taken from such a state, so no step would show it."""
        model, joints = self.simulator.layout.model, self.simulator.layout.joint_groups[arm]
        logged_rad, (low, high) = (
            self.log.measurements[Channel("joint_rad", arm)],
            model.jnt_range[joints].T,
        )
        beyond_rad = np.maximum(low - logged_rad, logged_rad - high) * model.jnt_limited[joints]
        for row, index in np.argwhere(beyond_rad > _FAR_BEYOND_RAD)[:1]:
            name, own = model.joint(joints[index]).name, f"{low[index]:.3g} to {high[index]:.3g}"
            yield Finding(
                int(row),
                f"The log cannot be this robot's: at step {row}, {name} is at "
                f"{logged_rad[row, index]:.3g}, and its range is {own}.",
            )

    def _predicted(self, shift_rows: int) -> tuple[Measurements, Trajectory]:
        log, actions = self.log, self.episode.actions
        self.reset()
        rows = np.clip(np.arange(log.rows - 1) + shift_rows, 0, len(actions) - 1)
        run = self.simulator.play(actions[rows], log.reset_states)
        return log.measure(Kinematics(self.simulator.layout, run.qpos, run.qvel)), run

    def _under_wide_bars(self, errors: Errors, events: Mapping[str, Event]) -> Iterator[Finding]:
        logged = self.log.measurements
        for channel in (channel for channel in logged if channel.kind == "object_rotation_deg"):
            yield from unlogged_objects.turns_astray(channel, logged[channel], errors[channel])
        if not events:
            return
        (predicted, run), shifts = self._predicted(0), {"earlier": 1, "later": -1}
        shifted = {how: errors_between(logged, self._predicted(n)[0]) for how, n in shifts.items()}
        for arm, event in events.items():
            if (tool := Channel("eef_position_mm", arm)) in logged:
                others = {how: own[tool] for how, own in shifted.items()}
                yield from unlogged_objects.out_of_step(tool, errors[tool], others)
            if (fingers := Channel("gripper_mm", arm)) in logged:
                # An object of ours, at a place that was only estimated, may hold ours apart.
                group = next(a.gripper_group for a in self.simulator.layout.arms if a.name == arm)
                is_free = np.r_[False, ~np.delete(run.touches[:, group], group, axis=1).any(axis=1)]
                is_unseen = is_free & (np.arange(self.log.rows) >= event.step)
                both = logged[fingers], predicted[fingers]
                yield from unlogged_objects.fingers_too_narrow(fingers, *both, is_unseen)

    def doubt(self, verdict: Verdict, has_findings: bool) -> str | None:
        setup, log = self.episode.setup, self.log
        name = setup.environment.name
        if verdict != "mismatched":
            unseen = [
                a for a in setup.environment.arms if a not in log.tools and not log.is_idle(a)
            ]
            return (
                f"Supply a measurement of {unseen[0]}: it is commanded to move." if unseen else None
            )
        if setup.is_real_robot and setup.environment.recorded_in == "mujoco":
            return (
                f"A real robot made this recording, and {name} has a simulated one's servos. "
                "Supply an environment with the real gains and tolerances."
            )
        if setup.robot_is_assumed and not self._is_recognised():
            return (
                f"The first row does not look like {name} in simulation. If it is another robot or "
                f"a real one, supply it with --env; --env {name} confirms this one."
            )
        return None

    def _is_recognised(self) -> bool:
        """Whether it starts at home, or with a tool position or rotation that is this robot's."""
        log, environment = self.log, self.episode.setup.environment
        if any(self._fit.is_home):
            return True
        arms = [arm for arm in log.tools if arm not in log.measured_arms]
        arms += log.posed_arms if environment.recorded_in == "mujoco" else []
        home = log.at_rest_on(home_action(environment)[None], slice(0, 1))
        for arm, tool, states in product(arms, log.tools.values(), (home, log.by_joints)):
            position_m, wxyz = (log.measurements[c][0] for c in pose_channels("eef", arm))
            own_m, own_wxyz = (values[0] for values in tool.read(states))
            if np.linalg.norm(own_m - position_m) < _SAME_ROBOT_M:
                return True
            if quaternions.angle_between_rad(own_wxyz, wxyz) < _SAME_ROBOT_RAD:
                return True
        return False

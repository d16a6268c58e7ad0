"""Fitting the settings that affected a recording of joint targets, and that no file stores."""

import math
from dataclasses import replace

import mujoco
import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo.log import ServoLog
from replay.backends.servo.object_starts import first_grasps, fitted_xy_m, matching_task, placed
from replay.backends.servo.pose_control import arms_driven_by_poses, with_solved_joints
from replay.backends.servo.scene import DEFAULT_ARM_DISTANCE_M
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.task_simulation import home_action
from replay.core.arrays import Flags, Floats
from replay.core.channels import Channel, Errors, errors_between, pose_channels
from replay.core.episode import Episode
from replay.core.placement import Placement

_FIRST_STEPS = 60
_EXACT_MM, _ROUNDING_MM = 0.01, 1e-5
# A guess replaces the default only if its error is this many times smaller.
_BETTER_FIT, _BETTER_CONTACTS = 10, 2
_MIN_ARM_DISTANCE_M = 0.1
_MOVING_START_RAD = 0.005  # a larger error in the first step suggests a start in motion
_START_STEPS, _START_SPEED_FACTOR, _BETTER_START = 4, 10, 4
# By MuJoCo release: whether convex shapes use the native routine, and multiple contact points.
COLLISION_ROUTINES = {
    "3.3 to 3.7": (True, False),
    "3.2 and earlier": (False, False),
    "3.8 and later": (True, True),
}
# The last estimate, since a diagnosis or a video replays one episode several times.
_last_starts: dict[object, dict[str, Placement]] = {}


def use_collisions(model: mujoco.MjModel, routine: str) -> None:
    """Set the model's collision flags to those of one of `COLLISION_ROUTINES`."""
    is_native, is_multiple = COLLISION_ROUTINES[routine]
    disable, enable = mujoco.mjtDisableBit, mujoco.mjtEnableBit
    switches = [("disableflags", disable.mjDSBL_NATIVECCD, not is_native)]
    if hasattr(enable, "mjENBL_MULTICCD"):
        switches.append(("enableflags", enable.mjENBL_MULTICCD, is_multiple))
    else:
        switches.append(("disableflags", disable.mjDSBL_MULTICCD, not is_multiple))
    for field, bit, is_set in switches:
        setattr(
            model.opt, field, getattr(model.opt, field) & ~int(bit) | (int(bit) if is_set else 0)
        )


def pose_misfit(episode: Episode[ServoSetup]) -> float:
    """Return how far the logged poses are from those of the logged joints, in tolerances."""
    log, tolerances = ServoLog(episode, ServoSimulator(episode.setup)), episode.tolerances
    errors = errors_between(log.measurements, log.measure(log.by_joints))
    channels = [channel for arm in log.posed_arms for channel in pose_channels("eef", arm)]
    return float(sum(errors[c].mean() / getattr(tolerances, c.kind) for c in channels))


def _mean_worst_mm(errors: Errors) -> float:
    return float(np.max([own for c, own in errors.items() if c.unit == "mm"], axis=0).mean())


class FittedEpisode:
    """An episode with its simulator and its log, after fitting what `assumed` lists."""

    def __init__(self, episode: Episode[ServoSetup]) -> None:
        self.assumed: list[str] = []
        self.unchecked: list[str] = []
        self._load(episode)
        setup = episode.setup
        if setup.environment.fit_arm_distance and setup.arm_distance_m is None:
            self._fit_arm_distance()
        if arms := arms_driven_by_poses(setup):
            self.reset()
            driven = self.simulator.play(episode.actions)
            self._load(with_solved_joints(self.episode, self.log, arms, driven.qpos))
            self.assumed.append(
                "the arms are driven to their commanded poses by inverse kinematics"
            )
        if self.log.reset_states.has_qvel.any():
            self._check_logged_velocities()
        if setup.environment.other_closed_targets:
            self._fit_closed_target()
        if setup.environment.recorded_in == "mujoco":
            self._estimate_objects()
            self._fit_collisions()
            if not self.log.reset_states.has_qvel.any() and not all(self.is_home):
                self._fit_start_speed()

    def _load(self, episode: Episode[ServoSetup]) -> None:
        self.episode = episode
        self.simulator = ServoSimulator(episode.setup)
        self.log = ServoLog(episode, self.simulator)
        self._start_qvel = self.log.reset_states.qvel[0].copy()

    @property
    def is_home(self) -> list[bool]:
        """Return whether each measured arm starts exactly at home, as a simulated one does."""
        environment, log = self.episode.setup.environment, self.log
        home, slices = home_action(environment), environment.action_slices()
        starts = {arm: log.measurements[Channel("joint_rad", arm)][0] for arm in log.measured_arms}
        return [np.allclose(q, home[slices[arm]][: len(q)], 0, 1e-6) for arm, q in starts.items()]

    def reset(self) -> None:
        log = self.log
        self.simulator.reset(log.by_joints.qpos[0], self._start_qvel, log.commands[0])

    def _one_step_errors(self, kind: str, steps: int) -> tuple[Floats, Flags]:
        """Return each step's worst one-step error of a kind, and whether a robot had contact."""
        log, layout = self.log, self.simulator.layout
        self.reset()
        run = self.simulator.play(
            self.episode.actions[: min(steps, log.rows - 1)], log.reset_states
        )
        logged = {c: v[: len(run.qpos)] for c, v in log.measurements.items() if c.kind == kind}
        errors = errors_between(logged, log.measure(Kinematics(layout, run.qpos, run.qvel)))
        robots = [group for arm in layout.arms for group in (arm.group, arm.gripper_group)]
        touches = [np.delete(run.touches[:, group], group, axis=1) for group in robots]
        worst = np.max([np.zeros(len(run.qpos)), *errors.values()], axis=0)
        return worst[1:], np.hstack(touches).any(axis=1)

    def _fit_arm_distance(self) -> None:
        """Fit the distance between the two arms' bases to the tools' first logged positions."""
        log, distance_m, basis = self.log, DEFAULT_ARM_DISTANCE_M, "since no row shows it"
        if len(log.tools) == 2 and self.episode.setup.pose_frame == "world":
            left_m, right_m = (
                log.measurements[Channel("eef_position_mm", arm)][0, 0]
                - log.commanded.position_m(tool.frame)[0, 0]
                for arm, tool in log.tools.items()
            )
            distance_m = max(round(distance_m + right_m - left_m, 3), _MIN_ARM_DISTANCE_M)
            basis = "judging by the first row"
        setup = replace(self.episode.setup, arm_distance_m=distance_m)
        self._load(replace(self.episode, setup=setup))
        self.assumed.append(f"the arms stand {distance_m:g} m apart, {basis}")

    def typical_error(self, kind: str, steps: int = _FIRST_STEPS) -> float:
        """Return the geometric mean of the first steps' errors, which contacts hardly affect."""
        return float(np.exp(np.log(self._one_step_errors(kind, steps)[0] + _ROUNDING_MM).mean()))

    def _check_logged_velocities(self) -> None:
        """Drop the logged velocities if replay is far better without them.

        Some converters fill them in with differences of the positions, which are not the true
        state.
        """
        declared, misfit_mm = self.episode, self.typical_error("eef_position_mm")
        if misfit_mm < _EXACT_MM / 10:
            return
        signals = tuple(s for s in declared.signals if "velocit" not in s.quantity.kind)
        self._load(replace(declared, signals=signals))
        if self.typical_error("eef_position_mm") < misfit_mm / _BETTER_FIT:
            self.unchecked.append("the logged velocities: they are not the simulator's own")
        else:
            self._load(declared)

    def _fit_start_speed(self) -> None:
        """Fit the start velocities of an episode that was cut from a fast motion.

        They are fitted to the first step, and kept only if the next steps confirm them.
        """
        layout, log = self.simulator.layout, self.log
        if log.rows <= _START_STEPS or len(log.measured_arms) < len(layout.arms):
            return
        at_rest_rad = self._one_step_errors("joint_rad", _START_STEPS)[0]
        if not at_rest_rad[0] > _MOVING_START_RAD:
            return
        from scipy.optimize import least_squares  # slow to import

        dofs, indices = layout.dofs_of(layout.arm_joints), layout.qpos_of(layout.arm_joints)

        def first_error_rad(speeds_rad_s: Floats) -> Floats:
            self._start_qvel[dofs] = speeds_rad_s
            self.reset()
            reached = self.simulator.play(self.episode.actions[:1]).qpos[1]
            return np.nan_to_num(reached[indices] - log.by_joints.qpos[1, indices])

        moves_rad = np.abs(np.diff(log.by_joints.qpos[:_START_STEPS, indices], axis=0)).max(axis=0)
        max_speeds_rad_s = _START_SPEED_FACTOR * (moves_rad + 1e-3) * self.episode.setup.rate_hz
        fit = least_squares(
            first_error_rad,
            0 * max_speeds_rad_s,
            bounds=(-max_speeds_rad_s, max_speeds_rad_s),
            max_nfev=8,
        )
        self._start_qvel[dofs] = fit.x
        moving_rad = self._one_step_errors("joint_rad", _START_STEPS)[0]
        if moving_rad[1:].sum() < at_rest_rad[1:].sum() / _BETTER_START:
            self.assumed.append("the arms start in motion, at the speed that the first step shows")
        else:
            self._start_qvel[dofs] = 0

    def _fit_closed_target(self) -> None:
        """Switch to another closed target for the fingers, if one fits the log far better."""
        declared, misfit_mm = self.episode, self.typical_error("gripper_mm")
        if misfit_mm < 3 * _ROUNDING_MM:
            return
        environment = declared.setup.environment
        for target in environment.other_closed_targets:
            setup = replace(declared.setup, environment=environment.with_closed_target(target))
            self._load(replace(declared, setup=setup))
            if self.typical_error("gripper_mm") < misfit_mm / _BETTER_FIT:
                self.assumed.append(f"a gripper value of 0 is a finger at {target:g}")
                return
        self._load(declared)

    def _estimate_objects(self) -> None:
        """Add a task's unlogged objects, if the whole replay is then much nearer to the log.

        The steps before the first grasp have to be exact already, so that no fault is fitted away.
        """
        declared, setup = self.episode, self.episode.setup
        if setup.objects or not self.is_home or not all(self.is_home):
            return
        if (
            not setup.environment.tasks
            or self.typical_error("eef_position_mm", math.ceil(setup.rate_hz)) > _EXACT_MM / 10
        ):
            return
        errors = self._open_loop_errors()
        if not (found := matching_task(setup, list(first_grasps(self.log, setup, errors)))):
            return
        task, by_name = found
        starts = {name: placed(task, name, grasp.xy_m) for name, grasp in by_name.items()}

        def load() -> None:
            own = replace(setup, task=task, objects=frozenset(starts), object_starts=dict(starts))
            self._load(replace(declared, setup=replace(own, starts_are_estimated=True)))
            self.reset()

        key = declared.actions.tobytes(), self.log.states.qpos.tobytes(), setup.rate_hz, repr(task)
        for name, grasp in sorted(by_name.items(), key=lambda pair: pair[1].row):
            if key in _last_starts:
                starts[name] = _last_starts[key][name]
                continue
            load()
            xy_m = fitted_xy_m(
                self.simulator, self.log, declared.actions, name, grasp, setup.rate_hz
            )
            starts[name] = placed(task, name, xy_m)
        _last_starts.clear()
        _last_starts[key] = starts
        load()
        if not _mean_worst_mm(self._open_loop_errors()) < _mean_worst_mm(errors) / _BETTER_CONTACTS:
            self._load(declared)

    def _open_loop_errors(self) -> Errors:
        self.reset()
        run = self.simulator.play(self.episode.actions[: self.log.rows - 1])
        replayed = self.log.measure(Kinematics(self.simulator.layout, run.qpos, run.qvel))
        return errors_between(self.log.measurements, replayed)

    def _fit_collisions(self) -> None:
        """Choose the collision routine that best fits the steps with contact.

        MuJoCo's releases differ by centimetres a step where a finger presses on a table.
        """
        model, (usual, *others) = self.simulator.layout.model, COLLISION_ROUTINES
        use_collisions(model, usual)
        errors_mm, touches = self._one_step_errors("eef_position_mm", self.log.rows)
        steps = np.flatnonzero(touches)
        if not len(steps) or errors_mm[steps].max() < _EXACT_MM:
            return
        misfits_mm = {usual: errors_mm[steps].mean() / _BETTER_CONTACTS}
        for routine in others:
            use_collisions(model, routine)
            misfits_mm[routine] = self._one_step_errors("eef_position_mm", steps[-1] + 1)[0][
                steps
            ].mean()
        best = min(misfits_mm, key=misfits_mm.__getitem__)
        use_collisions(model, best)
        if best != usual:
            self.assumed.append(f"collisions as in MuJoCo {best}, judging by the steps in contact")

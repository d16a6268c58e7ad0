"""Estimate the controller state that no file stores, from an episode's first few steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.simulator import ResetStates
from replay.backends.robosuite.gauss_newton import solve_within_bounds
from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import HiddenState, RobosuiteSimulator, known_gripper
from replay.core.arrays import Floats
from replay.core.episode import Episode

FIT_STEPS = 5
# A guess with residuals below these counts as exact. They are a few times float32 rounding.
_ARM_TOLERANCE_RAD = 3e-6
_FINGER_TOLERANCE_MM = 1e-3
_OBJECT_TOLERANCE_M = 1e-6
_TOOL_TOLERANCE_RAD = 2e-5  # in its place, for joints that were solved from the tool's pose
_SHAKEN_FINGER_TOLERANCE_MM = 0.02  # on such an arm, whose motion is not exact either
_FINGER_RANGE_MM = 100.0  # it scales a relative precision
_METRES_PER_RAD = 0.5  # about how far a joint moves the tool
_MAX_START_SPEED_RAD_S = 3.0
_NEARLY_EXACT_SCORE = 10.0
_UNLOGGED_START_SCORE = 1.5  # what the fingers' unknown first speed can leave
_MOVED_FINGER_M = 5e-3
# Another guess replaces the likeliest one only if it scores this many times better. Otherwise
# faulty actions, which fit no guess well, would select the one that hides the fault best.
_MIN_IMPROVEMENT = 10.0
_ROUNDED, _ROUNDED_IMPROVEMENT = 5e-5, 1.5
_POSE_NOISE_RAD = 0.1  # five standard deviations of robosuite's start noise
_MAX_GOAL_ROTATION_RAD = 0.9  # the furthest that one action can set the goal from the tool
_SETTLING_S = 0.75  # recorders drop up to this much from the start of an episode
_GRIPPER_GRID_STEP = 0.1  # the finest spacing at which every gripper command is tried


def _score(per_step: Floats, tolerance: float) -> float:
    """Return the residuals as a multiple of the tolerance, or 1 if all are within it.

    The mean over steps is geometric, so that one bad step does not dominate.
    """
    return float(np.exp(np.log(np.maximum(per_step / tolerance, 1)).mean()))


@dataclass(frozen=True)
class _Residuals:
    """The differences between the replayed and the logged first steps."""

    arm_rad: Floats  # (steps, joints), or the tool's six axes if the joints are not logged
    fingers_mm: Floats  # (arms, steps)
    objects_m: Floats  # (steps,)
    arm_tolerance_rad: float
    finger_tolerance_mm: float

    @property
    def worst_arm_rad(self) -> float:
        return float(np.abs(self.arm_rad).max())

    def arm_score(self) -> float:
        return _score(np.abs(self.arm_rad).max(axis=1), self.arm_tolerance_rad)

    def gripper_scores(self) -> list[float]:
        return [_score(steps_mm, self.finger_tolerance_mm) for steps_mm in self.fingers_mm]

    def gripper_score(self) -> float:
        return max(self.gripper_scores())

    def object_score(self) -> float:
        return _score(self.objects_m, _OBJECT_TOLERANCE_M)


@dataclass(frozen=True)
class HiddenStateFit:
    hidden: HiddenState
    assumed: list[str]
    rest_pose_is_fitted: bool  # if so, later steps cannot be exact
    misfit_rad: float
    start_qvel: Floats  # as logged, or fitted
    start_is_fitted: bool  # if so, the fit could stand in for the first action
    has_default_rest_pose: bool  # the setup's, and it makes the first steps exact
    release_is_certain: bool  # the fingers moved, exactly as that release moves them


def fit_hidden_state(
    episode: Episode[RobosuiteSetup], simulator: RobosuiteSimulator, log: RobosuiteLog
) -> HiddenStateFit:
    """Return the hidden state under which the first steps replay best."""
    return _HiddenStateSearch(episode, simulator, log).run()


class _HiddenStateSearch:
    def __init__(
        self, episode: Episode[RobosuiteSetup], simulator: RobosuiteSimulator, log: RobosuiteLog
    ) -> None:
        self._simulator, self._layout, self._reset_states = (
            simulator,
            simulator.layout,
            log.reset_states,
        )
        self._setup, self._log = episode.setup, log
        self._start_qvel = log.reset_states.qvel[0].copy()
        self._arm_tolerance_rad = _TOOL_TOLERANCE_RAD if log.solved_arms else _ARM_TOLERANCE_RAD
        self._finger_tolerance_mm = max(
            _SHAKEN_FINGER_TOLERANCE_MM if log.solved_arms else _FINGER_TOLERANCE_MM,
            _FINGER_RANGE_MM * log.precision,
        )
        self._actions = episode.actions[: min(FIT_STEPS, log.rows - 1)]
        self._releases = episode.setup.action_releases
        self._objects = [item for item in log.objects if self._layout.is_free(item.joint)]
        self._start = log.reset_states.qpos[0].copy()
        for arm in self._layout.arms:  # robosuite opens the fingers after it builds the controller
            fingers = self._layout.qpos_of(arm.fingers)
            self._start[fingers] = self._layout.model.qpos0[fingers]
        self._nominal = simulator.nominal_qpos(self._start)
        self._starts_late = episode.states is not None and episode.states[0, 0] > _SETTLING_S
        is_at_rest = not log.reset_states.qvel[0].any()
        # Each candidate is a rest pose, and whether the controller still has that pose cached.
        # Demonstration tools rebuild the scene from its XML, live recorders just reset it, and
        # some episodes are cut from longer ones.
        self._rest_poses = [
            (self._nominal, True),
            (self._start, is_at_rest),
            (self._nominal, False),
        ]
        if log.solved_arms:  # they were solved for the default rest pose, and show no other
            self._rest_poses = [(self._nominal, False), (self._nominal, True)]
        elif episode.states is None:
            self._rest_poses.insert(0, self._rest_poses.pop(1))
        release = self._releases[0]
        no_commands = (0.0,) * len(self._layout.arms)
        self._hidden = HiddenState(
            release, release.native_collisions, *self._rest_poses[0], no_commands
        )
        self._residuals = self._measure(self._hidden)

    def run(self) -> HiddenStateFit:
        self._choose_rest_pose()
        self._choose_release_and_grippers()
        other = replace(self._hidden, native_collisions=not self._hidden.native_collisions)
        self._choose([other], _Residuals.arm_score)
        self._choose([other], _Residuals.object_score)
        lacks_speed = not self._log.has_speeds or self._setup.first_state_is_early
        is_quick = self._simulator.name == "compiled"
        fits_start = lacks_speed and (
            self._fit_start_speed() if is_quick else self._fit_held_goal()
        )
        is_fitted = not (fits_start or self._log.solved_arms) and any(
            self._fit_rest_pose(*guess) for guess in self._initial_guesses()
        )
        hidden, residuals = self._hidden, self._residuals
        return HiddenStateFit(
            hidden,
            self._describe(is_fitted, fits_start),
            rest_pose_is_fitted=is_fitted or self._setup.estimated_rest_rad is not None,
            misfit_rad=residuals.worst_arm_rad,
            start_qvel=self._start_qvel,
            start_is_fitted=fits_start or (is_fitted and hidden.starts_from_rest_pose),
            has_default_rest_pose=hidden.rest_qpos is self._nominal and residuals.arm_score() == 1,
            release_is_certain=residuals.gripper_score() == 1 and self._fingers_move(),
        )

    def _fingers_move(self) -> bool:
        fingers = self._layout.qpos_of(np.concatenate([arm.fingers for arm in self._layout.arms]))
        logged = self._reset_states.qpos[: len(self._actions) + 1, fingers]
        return bool(np.ptp(logged, axis=0).max(initial=0) > _MOVED_FINGER_M)

    def _measure(self, hidden: HiddenState, start_qvel: Floats | None = None) -> _Residuals:
        layout, reset_states = self._layout, self._reset_states
        qvel = self._start_qvel if start_qvel is None else start_qvel
        reset_states = with_start_speed(reset_states, qvel, len(self._actions) + 1)
        self._simulator.reset(reset_states.qpos[0], qvel, hidden)
        played = self._simulator.play(self._actions, reset_states)
        errors = played.qpos[1:] - reset_states.qpos[1 : len(played.qpos)]
        lagging = reset_states.qpos_lag_s * played.qvel[1:]
        scalars = np.concatenate([layout.arm_joints, *(arm.fingers for arm in layout.arms)])
        errors[:, layout.qpos_of(scalars)] -= lagging[:, layout.dofs_of(scalars)]
        fingers_mm = np.array(
            [
                np.abs(errors[:, layout.qpos_of(arm.fingers)] * arm.finger_mm_per_unit).max(
                    1, initial=0
                )
                for arm in layout.arms
            ]
        )
        objects_m = np.zeros(len(errors))
        for item in self._objects:
            qpos, dof = layout.model.jnt_qposadr[item.joint], layout.model.jnt_dofadr[item.joint]
            lag_m = lagging[:, dof : dof + 3]
            objects_m = np.maximum(
                objects_m, np.abs(errors[:, qpos : qpos + 3] - lag_m).max(axis=1)
            )
        arm_rad = errors[:, layout.qpos_of(layout.arm_joints)]
        if self._log.solved_arms:
            arm_rad = (self._tool_jacobians @ arm_rad[..., None])[..., 0]
        return _Residuals(
            arm_rad, fingers_mm, objects_m, self._arm_tolerance_rad, self._finger_tolerance_mm
        )

    @cached_property
    def _tool_jacobians(self) -> Floats:
        """Return, by step, the matrix that turns the arms' joint errors into tool errors."""
        layout, rows = self._layout, slice(1, len(self._actions) + 1)
        states = Kinematics(layout, self._reset_states.qpos[rows], self._reset_states.qvel[rows])
        blocks = []
        for arm in layout.arms:
            linear, angular = states.jacobian(f"{arm.name}_eef", layout.arm_joints)
            is_own = np.isin(layout.arm_joints, arm.joints)[:, None]
            blocks += [np.where(is_own, linear / _METRES_PER_RAD, 0), np.where(is_own, angular, 0)]
        return np.concatenate(blocks, axis=2).transpose(0, 2, 1)

    def _choose(
        self,
        guesses: Iterable[HiddenState],
        score: Callable[[_Residuals], float],
        margin: float = _MIN_IMPROVEMENT,
    ) -> None:
        """Adopt the best guess, if it scores `margin` times better than the current one."""
        to_beat = score(self._residuals) / margin
        for guess in guesses:
            if score(self._residuals) == 1:
                return
            residuals = self._measure(guess)
            if score(residuals) < to_beat:
                self._hidden, self._residuals, to_beat = guess, residuals, score(residuals)

    def _choose_rest_pose(self) -> None:
        guesses = [
            replace(self._hidden, rest_qpos=qpos, starts_from_rest_pose=is_cached)
            for qpos, is_cached in self._rest_poses[1:]
        ]
        if not self._hidden.release.composite:  # the first idle rows may have been trimmed
            running = replace(self._hidden, rest_qpos=self._nominal, keeps_rest_goal=True)
            guesses.append(replace(running, starts_from_rest_pose=False))
        self._choose(guesses, _Residuals.arm_score, margin=1)  # all are equally likely

    def _choose_release_and_grippers(self) -> None:
        first = self._hidden
        other_family = next(
            (release for release in self._releases if release.composite != first.release.composite),
            None,
        )
        bases = [first]
        if other_family is not None:
            bases.append(
                replace(
                    first, release=other_family, native_collisions=other_family.native_collisions
                )
            )
        self._choose(bases[1:], self._score_of_release)
        for base in bases:
            if self._residuals.gripper_score() > 1:
                guess = replace(base, gripper_commands=self._gripper_commands(base))
                score = _Residuals.gripper_score if base is first else self._score_of_release
                # Rounding hides most of what the right command gains.
                is_rounded = base is first and self._log.precision > _ROUNDED
                self._choose(
                    [guess], score, _ROUNDED_IMPROVEMENT if is_rounded else _MIN_IMPROVEMENT
                )
        # With position-only control, the releases also hold different rotations.
        guesses = [
            replace(self._hidden, release=release)
            for release in self._releases
            if release.composite == self._hidden.release.composite
            and release.position_only_rotation != self._hidden.release.position_only_rotation
        ]
        self._choose(guesses[:1], _Residuals.arm_score)

    def _score_of_release(self, residuals: _Residuals) -> float:
        """Score another release than the likeliest, which has to make the steps nearly exact.

        Late actions, for one, can fit another release better than their own, but never exactly.
        """
        grippers = (known_gripper(self._layout.model, arm) for arm in self._layout.arms)
        if any(gripper and gripper.varies_with_mujoco for gripper in grippers):
            return residuals.arm_score()  # such fingers are never exact
        score, is_present = residuals.gripper_score(), residuals is self._residuals
        return score if score < _NEARLY_EXACT_SCORE or is_present else np.inf

    def _gripper_commands(self, base: HiddenState) -> tuple[float, ...]:
        """Return the initial command of each gripper that fits the first steps best.

        Each action changes a command by a fixed amount, starting from 0 or a limit, so only a few
        values can occur.
        """
        grippers = [known_gripper(self._layout.model, arm) for arm in self._layout.arms]
        changes = [
            gripper.change_per_action
            if base.release.composite
            else gripper.change_per_physics_step * self._simulator.physics_steps
            for gripper in grippers
            if gripper is not None
        ]
        change = min(changes, default=2)
        multiples = np.arange(0, 2, max(change, _GRIPPER_GRID_STEP))
        values = np.concatenate([multiples, -multiples, multiples - 1, 1 - multiples]).round(9)
        best = [(np.inf, 0.0)] * len(grippers)
        good_score = _UNLOGGED_START_SCORE if self._log.solved_arms else 1

        def consider(commands: list[float]) -> None:
            if max(best)[0] > good_score:
                residuals = self._measure(replace(base, gripper_commands=tuple(commands)))
                for index, score in enumerate(residuals.gripper_scores()):
                    if score < best[index][0]:
                        best[index] = score, commands[index]

        for value in sorted(set(values[np.abs(values) <= 1]), key=lambda v: (abs(v) < 1, abs(v))):
            consider([value] * len(grippers))
        # A slow gripper has too many values to try, so the grid is refined by bisection.
        count = int(_GRIPPER_GRID_STEP / change / 2)
        while count:
            for step in (count * change, -count * change):
                consider([round(np.clip(value + step, -1, 1), 9) for _, value in best])
            count = (count + 1) // 2 if count > 1 else 0
        return tuple(float(value) for _, value in best)

    def _initial_guesses(self) -> list[tuple[Floats, bool]]:
        if np.abs(self._start - self._nominal).max() < _POSE_NOISE_RAD:
            return [(self._nominal, False), (self._nominal, True)]
        # Either the task has its own default pose, or the arm has moved far from robosuite's.
        logged = [(self._start, False), (self._start, True)]
        return (
            [(self._nominal, False), *logged]
            if self._starts_late
            else [*logged, (self._nominal, False)]
        )

    def _fit_rest_pose(self, near_qpos: Floats, is_cached: bool) -> bool:
        """Fit a rest pose that the log does not hold, such as that of an earlier reset.

        Return whether the fit was adopted. It is adopted only if it makes the first steps exact,
        which is not possible with faulty actions.
        """
        if self._residuals.worst_arm_rad <= _ARM_TOLERANCE_RAD or len(self._actions) < FIT_STEPS:
            return False
        # Another cached pose looks just like another first action. Only a redundant arm can tell
        # them apart: that pose would be its null-space target too, and show in the later steps.
        is_redundant = all(len(arm.joints) > 6 for arm in self._layout.arms)
        later_rad = np.abs(self._residuals.arm_rad[1:]).max()
        if is_cached and is_redundant and later_rad < _ARM_TOLERANCE_RAD / 10:
            return False
        indices = self._layout.qpos_of(self._layout.arm_joints)
        fits_goal = not is_cached and not self._hidden.release.composite
        goal_count = 3 * len(self._layout.arms) if fits_goal else 0
        bounds = np.repeat([_POSE_NOISE_RAD, _MAX_GOAL_ROTATION_RAD], [len(indices), goal_count])

        def guess(offsets_rad: Floats) -> HiddenState:
            qpos = near_qpos.copy()
            qpos[indices] += offsets_rad[: len(indices)]
            rotations_rad = offsets_rad[len(indices) :].reshape(-1, 3) if fits_goal else None
            return replace(
                self._hidden,
                rest_qpos=qpos,
                starts_from_rest_pose=is_cached,
                goal_rotations_rad=rotations_rad,
                keeps_rest_goal=False,
            )

        offsets_rad = solve_within_bounds(
            lambda x: self._measure(guess(x)).arm_rad.ravel(), bounds, _ARM_TOLERANCE_RAD
        )
        residuals = self._measure(guess(offsets_rad))
        if residuals.worst_arm_rad > _ARM_TOLERANCE_RAD:
            return False
        self._hidden, self._residuals = guess(offsets_rad), residuals
        return True

    def _fit_start_speed(self) -> bool:
        """Fit the arms' unlogged first speeds, and a rotation goal that earlier actions left.

        Return whether the fit was adopted. In a whole scene it has to make the first steps exact.
        """
        if (
            self._residuals.worst_arm_rad <= self._arm_tolerance_rad
            or len(self._actions) < FIT_STEPS
        ):
            return False
        dofs = self._layout.dofs_of(self._layout.arm_joints)
        has_goal = not self._hidden.release.composite
        goal_count = 3 * len(self._layout.arms) if has_goal else 0
        bounds = np.repeat(
            [_MAX_START_SPEED_RAD_S, _MAX_GOAL_ROTATION_RAD], [len(dofs), goal_count]
        )
        running = replace(self._hidden, starts_from_rest_pose=False)

        def guess(values: Floats, rest_qpos: Floats) -> tuple[HiddenState, Floats]:
            qvel = self._start_qvel.copy()
            qvel[dofs] = values[: len(dofs)]
            goals_rad = values[len(dofs) :].reshape(-1, 3) if has_goal else None
            return replace(running, rest_qpos=rest_qpos, goal_rotations_rad=goals_rad), qvel

        fits = []
        for rest_qpos in [self._nominal] if self._log.solved_arms else [self._nominal, self._start]:
            values = solve_within_bounds(
                lambda x, rest=rest_qpos: self._measure(*guess(x, rest)).arm_rad.ravel(),  # type: ignore[misc]
                bounds,
                self._arm_tolerance_rad,
            )
            fits.append((self._measure(*guess(values, rest_qpos)), *guess(values, rest_qpos)))
            if fits[-1][0].arm_score() == 1:
                break
        residuals, hidden, qvel = min(fits, key=lambda fit: fit[0].arm_score())
        to_beat = self._residuals.arm_score()
        if self._setup.has_objects:
            to_beat = min(to_beat / _MIN_IMPROVEMENT, _NEARLY_EXACT_SCORE)
        if residuals.arm_score() >= to_beat:
            return False
        self._hidden, self._residuals, self._start_qvel = hidden, residuals, qvel
        return True

    def _fit_held_goal(self) -> bool:
        """Fit the goal that a mobile robot's arm holds from before the recording, in base mode."""
        if not (
            self._layout.mobile_bases
            and self._setup.first_state_is_early
            and self._actions[0, -1] > 0
        ):
            return False

        def guess(values: Floats) -> HiddenState:
            offsets_m, rotations_rad = values.reshape(2, -1, 3)
            return replace(self._hidden, goal_offsets_m=offsets_m, goal_rotations_rad=rotations_rad)

        # The first step spans the idle action too, so it cannot be exact.
        bounds = np.full(6 * len(self._layout.arms), _POSE_NOISE_RAD)
        values = solve_within_bounds(
            lambda x: self._measure(guess(x)).arm_rad[1:].ravel(), bounds, _ARM_TOLERANCE_RAD
        )
        self._hidden = guess(values)
        self._residuals = self._measure(self._hidden)
        return True

    def _describe(self, is_fitted: bool, fits_start: bool) -> list[str]:
        """Return the assumptions that the report lists."""
        hidden = self._hidden
        if self._setup.estimated_rest_rad is not None:
            pose = "estimated from the dataset's steps"
        elif is_fitted:
            pose = "a fitted pose"
        elif hidden.rest_qpos is self._start:
            pose = "the first logged pose"
        elif self._setup.rest_rad is not None:
            pose = f"that of {self._setup.environment.name}"
        else:
            pose = "robosuite's default"
        notes = [f"the controller's rest pose is {pose}"]
        if fits_start:
            notes.append("the motion at the start is fitted to the first steps")
        if hidden.release != self._releases[0]:
            notes.append(
                f"the actions are those of robosuite {hidden.release.name}: the first steps fit "
                f"it, and not {self._releases[0].name}"
            )
        if hidden.native_collisions != hidden.release.native_collisions:
            routine = "3.3 and later" if hidden.native_collisions else "before 3.3"
            notes.append(f"collisions are detected as in MuJoCo {routine}")
        if any(hidden.gripper_commands):
            commands = ", ".join(f"{command:g}" for command in hidden.gripper_commands)
            notes.append(f"the initial gripper command is {commands}")
        return notes


def with_start_speed(
    states: ResetStates, start_qvel: Floats, rows: int | None = None
) -> ResetStates:
    """Return the first `rows` states, with other velocities on the first."""
    qvel = states.qvel[:rows].copy()
    qvel[0] = start_qvel
    return states._replace(qpos=states.qpos[:rows], qvel=qvel)

"""Estimate the controller state that no file stores, from an episode's first few steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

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
# Another guess replaces the likeliest one only if it scores this many times better. Otherwise
# faulty actions, which fit no guess well, would select the one that hides the fault best.
_MIN_IMPROVEMENT = 10.0
_POSE_NOISE_RAD = 0.1  # five standard deviations of robosuite's start noise
_MAX_GOAL_ROTATION_RAD = 0.9  # the furthest that one action can set the goal from the tool
_SETTLING_S = 0.75  # recorders drop up to this much from the start of an episode
_DERIVATIVE_STEP_RAD = 1e-4
_GRIPPER_GRID_STEP = 0.1  # the finest spacing at which every gripper command is tried


def _score(per_step: Floats, tolerance: float) -> float:
    """Return the residuals as a multiple of the tolerance, or 1 if all are within it.

    The mean over steps is geometric, so that one bad step does not dominate.
    """
    return float(np.exp(np.log(np.maximum(per_step / tolerance, 1)).mean()))


@dataclass(frozen=True)
class _Residuals:
    """The differences between the replayed and the logged first steps."""

    arm_rad: Floats  # (steps, joints)
    fingers_mm: Floats  # (arms, steps)
    objects_m: Floats  # (steps,)

    @property
    def worst_arm_rad(self) -> float:
        return float(np.abs(self.arm_rad).max())

    def arm_score(self) -> float:
        return _score(np.abs(self.arm_rad).max(axis=1), _ARM_TOLERANCE_RAD)

    def gripper_scores(self) -> list[float]:
        return [_score(steps_mm, _FINGER_TOLERANCE_MM) for steps_mm in self.fingers_mm]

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
        if episode.states is None:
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
        is_fitted = any(self._fit_rest_pose(*guess) for guess in self._initial_guesses())
        return HiddenStateFit(
            self._hidden, self._describe(is_fitted), is_fitted, self._residuals.worst_arm_rad
        )

    def _measure(self, hidden: HiddenState) -> _Residuals:
        layout, reset_states = self._layout, self._reset_states
        self._simulator.reset(reset_states.qpos[0], reset_states.qvel[0], hidden)
        played = self._simulator.play(self._actions, reset_states)
        errors = played.qpos[1:] - reset_states.qpos[1 : len(played.qpos)]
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
            lag_m = reset_states.qpos_lag_s[dof] * played.qvel[1:, dof : dof + 3]
            objects_m = np.maximum(
                objects_m, np.abs(errors[:, qpos : qpos + 3] - lag_m).max(axis=1)
            )
        return _Residuals(errors[:, layout.qpos_of(layout.arm_joints)], fingers_mm, objects_m)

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
        self._choose(bases[1:], _Residuals.gripper_score)
        for base in bases:
            if self._residuals.gripper_score() > 1:
                guess = replace(base, gripper_commands=self._gripper_commands(base))
                self._choose([guess], _Residuals.gripper_score)
        # With position-only control, the releases also hold different rotations.
        guesses = [
            replace(self._hidden, release=release)
            for release in self._releases
            if release.composite == self._hidden.release.composite
            and release.position_only_rotation != self._hidden.release.position_only_rotation
        ]
        self._choose(guesses[:1], _Residuals.arm_score)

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

        def consider(commands: list[float]) -> None:
            if max(best)[0] > 1:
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

        offsets_rad = _solve_within_bounds(
            lambda x: self._measure(guess(x)).arm_rad.ravel(), bounds
        )
        if offsets_rad is None:
            return False
        self._hidden = guess(offsets_rad)
        self._residuals = self._measure(self._hidden)
        return True

    def _describe(self, is_fitted: bool) -> list[str]:
        """Return the assumptions that the report lists."""
        hidden = self._hidden
        if is_fitted:
            pose = "a fitted pose"
        elif hidden.rest_qpos is self._start:
            pose = "the first logged pose"
        else:
            pose = "robosuite's default"
        notes = [f"the controller's rest pose is {pose}"]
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


def _solve_within_bounds(residual: Callable[[Floats], Floats], bounds: Floats) -> Floats | None:
    """Gauss-Newton from zero. Each evaluation is a simulation, so it gives up early."""
    x = np.zeros(len(bounds))
    for _ in range(10):
        errors = residual(x)
        if np.abs(errors).max() <= _ARM_TOLERANCE_RAD:
            return x
        steps = _DERIVATIVE_STEP_RAD * np.eye(len(x))
        jacobian = (
            np.array([residual(x + step) - errors for step in steps]).T / _DERIVATIVE_STEP_RAD
        )
        damping = _ARM_TOLERANCE_RAD * np.diag(1 / bounds)  # keeps unobservable offsets at zero
        system, right_side = np.vstack([jacobian, damping]), np.concatenate([-errors, -damping @ x])
        target = np.clip(x + np.linalg.lstsq(system, right_side, rcond=None)[0], -bounds, bounds)
        if np.linalg.norm(errors + jacobian @ (target - x)) > np.linalg.norm(errors) / 2:
            break
        x = target
    return None

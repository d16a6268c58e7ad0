"""Finding the state that no file stores, from the first few steps alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import HiddenState, RobosuiteSimulator, known_gripper
from replay.core.arrays import Floats
from replay.core.episode import Episode

FIT_STEPS = 5
# Misfits at which a guess is taken as right: a few times float32 rounding.
_ARM_FLOOR_RAD = 3e-6
_FINGER_FLOOR_MM = 1e-3
_OBJECT_FLOOR_M = 1e-6
# A guess other than the likeliest must do this many times better. Faulty actions fit no guess
# well, so they do not get to pick a flattering one.
_CLEARLY_BETTER = 10.0
_POSE_NOISE_RAD = 0.1  # five standard deviations of robosuite's start noise
_GOAL_TURN_RAD = 0.9  # the most that one action can leave
_SETTLING_S = 0.75  # recorders drop up to this much from the start of an episode
_DERIVATIVE_STEP_RAD = 1e-4
_COARSE_COMMAND = 0.1  # of a gripper


def _score(per_step: Floats, floor: float) -> float:
    """1 if every step is at the floor. A geometric mean, so that one bad step does not decide."""
    return float(np.exp(np.log(np.maximum(per_step / floor, 1)).mean()))


@dataclass(frozen=True)
class Misfit:
    arm_rad: Floats  # (steps, joints)
    fingers_mm: Floats  # (arms, steps)
    objects_m: Floats  # (steps,)

    @property
    def worst_arm_rad(self) -> float:
        return float(np.abs(self.arm_rad).max())

    def arms(self) -> float:
        return _score(np.abs(self.arm_rad).max(axis=1), _ARM_FLOOR_RAD)

    def each_gripper(self) -> list[float]:
        return [_score(steps_mm, _FINGER_FLOOR_MM) for steps_mm in self.fingers_mm]

    def grippers(self) -> float:
        return max(self.each_gripper())

    def objects(self) -> float:
        return _score(self.objects_m, _OBJECT_FLOOR_M)


@dataclass(frozen=True)
class HiddenStateFit:
    hidden: HiddenState
    assumed: list[str]
    rest_pose_is_fitted: bool  # so later steps cannot be exact
    misfit_rad: float


def fit_hidden_state(
    episode: Episode[RobosuiteSetup], simulator: RobosuiteSimulator, log: RobosuiteLog
) -> HiddenStateFit:
    return _Search(episode, simulator, log).run()


class _Search:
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
        # Demonstration tools rebuild the scene from its XML, live recorders just reset it, and
        # some episodes are cut from longer ones.
        self._starts = [(self._nominal, True), (self._start, is_at_rest), (self._nominal, False)]
        if episode.states is None:
            self._starts.insert(0, self._starts.pop(1))
        release = self._releases[0]
        no_commands = (0.0,) * len(self._layout.arms)
        self._hidden = HiddenState(
            release, release.native_collisions, *self._starts[0], no_commands
        )
        self._misfit = self._measure(self._hidden)

    def run(self) -> HiddenStateFit:
        self._choose_start()
        self._choose_release_and_grippers()
        other = replace(self._hidden, native_collisions=not self._hidden.native_collisions)
        self._choose([other], Misfit.arms)
        self._choose([other], Misfit.objects)
        is_estimated = any(self._estimate_start(*guess) for guess in self._rough_starts())
        return HiddenStateFit(
            self._hidden, self._describe(is_estimated), is_estimated, self._misfit.worst_arm_rad
        )

    def _measure(self, hidden: HiddenState) -> Misfit:
        layout, reset_states = self._layout, self._reset_states
        self._simulator.reset(reset_states.qpos[0], reset_states.qvel[0], hidden)
        played = self._simulator.play(self._actions, reset_states)
        off = played.qpos[1:] - reset_states.qpos[1 : len(played.qpos)]
        fingers_mm = np.array(
            [
                np.abs(off[:, layout.qpos_of(arm.fingers)] * arm.finger_mm_per_unit).max(
                    1, initial=0
                )
                for arm in layout.arms
            ]
        )
        objects_m = np.zeros(len(off))
        for item in self._objects:
            qpos, dof = layout.model.jnt_qposadr[item.joint], layout.model.jnt_dofadr[item.joint]
            late_m = reset_states.qpos_lag_s[dof] * played.qvel[1:, dof : dof + 3]
            objects_m = np.maximum(objects_m, np.abs(off[:, qpos : qpos + 3] - late_m).max(axis=1))
        return Misfit(off[:, layout.qpos_of(layout.arm_joints)], fingers_mm, objects_m)

    def _choose(
        self,
        guesses: Iterable[HiddenState],
        score: Callable[[Misfit], float],
        margin: float = _CLEARLY_BETTER,
    ) -> None:
        to_beat = score(self._misfit) / margin
        for guess in guesses:
            if score(self._misfit) == 1:
                return
            misfit = self._measure(guess)
            if score(misfit) < to_beat:
                self._hidden, self._misfit, to_beat = guess, misfit, score(misfit)

    def _choose_start(self) -> None:
        guesses = [
            replace(self._hidden, built_at_qpos=qpos, starts_from_built_pose=is_cached)
            for qpos, is_cached in self._starts[1:]
        ]
        if not self._hidden.release.composite:  # its first idle rows were trimmed
            running = replace(self._hidden, built_at_qpos=self._nominal, keeps_built_goal=True)
            guesses.append(replace(running, starts_from_built_pose=False))
        self._choose(guesses, Misfit.arms, margin=1)  # all are common: the best simply wins

    def _choose_release_and_grippers(self) -> None:
        first = self._hidden
        across = next(
            (release for release in self._releases if release.composite != first.release.composite),
            None,
        )
        bases = [first]
        if across is not None:
            bases.append(replace(first, release=across, native_collisions=across.native_collisions))
        self._choose(bases[1:], Misfit.grippers)
        for base in bases:
            if self._misfit.grippers() > 1:
                guess = replace(base, gripper_commands=self._gripper_commands(base))
                self._choose([guess], Misfit.grippers)
        # With position-only control, the releases also hold different rotations.
        guesses = [
            replace(self._hidden, release=release)
            for release in self._releases
            if release.composite == self._hidden.release.composite
            and release.position_only_rotation != self._hidden.release.position_only_rotation
        ]
        self._choose(guesses[:1], Misfit.arms)

    def _gripper_commands(self, base: HiddenState) -> tuple[float, ...]:
        """A command moves in whole actions from 0 or a limit, so only a few values can occur."""
        grippers = [known_gripper(self._layout.model, arm) for arm in self._layout.arms]
        changes = [
            gripper.change_per_action
            if base.release.composite
            else gripper.change_per_physics_step * self._simulator.physics_steps
            for gripper in grippers
            if gripper is not None
        ]
        change = min(changes, default=2)
        multiples = np.arange(0, 2, max(change, _COARSE_COMMAND))
        values = np.concatenate([multiples, -multiples, multiples - 1, 1 - multiples]).round(9)
        best = [(np.inf, 0.0)] * len(grippers)

        def consider(commands: list[float]) -> None:
            if max(best)[0] > 1:
                misfit = self._measure(replace(base, gripper_commands=tuple(commands)))
                for index, score in enumerate(misfit.each_gripper()):
                    if score < best[index][0]:
                        best[index] = score, commands[index]

        for value in sorted(set(values[np.abs(values) <= 1]), key=lambda v: (abs(v) < 1, abs(v))):
            consider([value] * len(grippers))
        # A slow gripper has too many values to try, so the gap between two is halved instead.
        count = int(_COARSE_COMMAND / change / 2)
        while count:
            for step in (count * change, -count * change):
                consider([round(np.clip(value + step, -1, 1), 9) for _, value in best])
            count = (count + 1) // 2 * (count > 1)
        return tuple(float(value) for _, value in best)

    def _rough_starts(self) -> list[tuple[Floats, bool]]:
        if np.abs(self._start - self._nominal).max() < _POSE_NOISE_RAD:
            return [(self._nominal, False), (self._nominal, True)]
        # Either the task has a nominal pose of its own, or the arm has long left robosuite's.
        own = [(self._start, False), (self._start, True)]
        return (
            [(self._nominal, False), *own] if self._starts_late else [*own, (self._nominal, False)]
        )

    def _estimate_start(self, near_qpos: Floats, is_cached: bool) -> bool:
        """For a controller built in a pose that the log does not hold: another reset's.

        It is kept only if it makes the first steps exact, which faulty actions do not allow.
        """
        if self._misfit.worst_arm_rad <= _ARM_FLOOR_RAD or len(self._actions) < FIT_STEPS:
            return False
        # Another cached pose looks just like another first action. Only a redundant arm can tell
        # them apart: that pose would be its null-space target too, and show in the later steps.
        is_redundant = all(len(arm.joints) > 6 for arm in self._layout.arms)
        later_rad = np.abs(self._misfit.arm_rad[1:]).max()
        if is_cached and is_redundant and later_rad < _ARM_FLOOR_RAD / 10:
            return False
        indices = self._layout.qpos_of(self._layout.arm_joints)
        fits_goal = not is_cached and not self._hidden.release.composite
        bounds = np.repeat(
            [_POSE_NOISE_RAD, _GOAL_TURN_RAD],
            [len(indices), 3 * len(self._layout.arms) * fits_goal],
        )

        def guess(offsets_rad: Floats) -> HiddenState:
            qpos = near_qpos.copy()
            qpos[indices] += offsets_rad[: len(indices)]
            turns = offsets_rad[len(indices) :].reshape(-1, 3) if fits_goal else None
            return replace(
                self._hidden,
                built_at_qpos=qpos,
                starts_from_built_pose=is_cached,
                goal_turns_rad=turns,
                keeps_built_goal=False,
            )

        offsets_rad = _solve(lambda x: self._measure(guess(x)).arm_rad.ravel(), bounds)
        if offsets_rad is None:
            return False
        self._hidden = guess(offsets_rad)
        self._misfit = self._measure(self._hidden)
        return True

    def _describe(self, is_estimated: bool) -> list[str]:
        hidden = self._hidden
        pose = (
            "the first logged pose" if hidden.built_at_qpos is self._start else "the nominal pose"
        )
        notes = [f"the controller was built in {'a fitted pose' if is_estimated else pose}"]
        if hidden.release != self._releases[0]:
            notes.append(
                f"the actions are those of robosuite {hidden.release.name}: the first steps fit "
                f"it, and not {self._releases[0].name}"
            )
        if hidden.native_collisions != hidden.release.native_collisions:
            routine = "from 3.3 on" if hidden.native_collisions else "before 3.3"
            notes.append(f"the collision routine that MuJoCo has {routine}")
        if any(hidden.gripper_commands):
            commands = ", ".join(f"{command:g}" for command in hidden.gripper_commands)
            notes.append(f"an initial gripper command of {commands}")
        return notes


def _solve(residual: Callable[[Floats], Floats], bounds: Floats) -> Floats | None:
    """Gauss-Newton from zero. Each evaluation is a simulation, so it gives up early."""
    x = np.zeros(len(bounds))
    for _ in range(10):
        off = residual(x)
        if np.abs(off).max() <= _ARM_FLOOR_RAD:
            return x
        nudges = _DERIVATIVE_STEP_RAD * np.eye(len(x))
        jacobian = (
            np.array([residual(x + nudge) - off for nudge in nudges]).T / _DERIVATIVE_STEP_RAD
        )
        damping = _ARM_FLOOR_RAD * np.diag(1 / bounds)  # what these steps cannot show stays at zero
        system, wanted = np.vstack([jacobian, damping]), np.concatenate([-off, -damping @ x])
        target = np.clip(x + np.linalg.lstsq(system, wanted, rcond=None)[0], -bounds, bounds)
        if np.linalg.norm(off + jacobian @ (target - x)) > np.linalg.norm(off) / 2:
            break
        x = target
    return None

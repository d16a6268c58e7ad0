"""Replaying a robosuite episode."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import mujoco
import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.layout import FreeObject
from replay.backends.physics.simulator import Trajectory
from replay.backends.replayer import Replayer
from replay.backends.robosuite.action_copies import ABSOLUTE
from replay.backends.robosuite.binding import BoundEpisode, bind, check_action_width
from replay.backends.robosuite.build import physics_model
from replay.backends.robosuite.controllers import arm_configs
from replay.backends.robosuite.decode import from_second_row
from replay.backends.robosuite.goals import absolute_columns
from replay.backends.robosuite.hidden_joints import ArmJacobian
from replay.backends.robosuite.hidden_state import fit_hidden_state, with_start_speed
from replay.backends.robosuite.idle_steps import WithIdleSteps, idle_counts
from replay.backends.robosuite.layout import RobosuiteArm
from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.placement import place_robot
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import RobosuiteSimulator, known_gripper
from replay.core.arrays import Flags, Floats
from replay.core.check_inputs import (
    ActionLimits,
    ArmAlone,
    CheckInputs,
    Clock,
    Conclusion,
    Limitation,
    Noise,
    RedundantColumn,
)
from replay.core.episode import Episode
from replay.core.errors import Unreadable, Unverifiable
from replay.core.findings import Evidence
from replay.core.text import plural

_FITTED_START_ROWS = 3
_TURNED_RAD = 0.005
_WITHIN_REACH_M = 0.1  # a tool this near an object of unknown size may touch it


def ignore_parked_objects(model: mujoco.MjModel, parked: Sequence[FreeObject]) -> None:
    """Turn off their collisions. They tumble far away, and would take a third of the time."""
    bodies = np.isin(model.body_rootid, [item.body for item in parked])
    geoms = bodies[model.geom_bodyid]
    model.geom_contype[geoms] = model.geom_conaffinity[geoms] = 0
    model.body_contype[bodies] = model.body_conaffinity[bodies] = 0


def _guessed_columns(sample: Iterator[Episode[RobosuiteSetup]]) -> list[RedundantColumn]:
    columns = []
    for episode in sample:
        with suppress(Unreadable, Unverifiable):  # reported when that episode is verified
            columns += [each for each in bind(episode).log.redundant_columns if each.guessed_of]
    return columns


class RobosuiteReplayer(Replayer):
    """Replays an episode with the hidden controller state that fits its log best."""

    episode: Episode[RobosuiteSetup]
    simulator: RobosuiteSimulator
    log: RobosuiteLog

    def __init__(self, bound: BoundEpisode) -> None:
        self.episode, self.simulator, self.log = episode, simulator, log = bound
        check_action_width(episode, simulator)
        ignore_parked_objects(simulator.layout.model, log.parked)
        self._idle_counts = np.zeros(log.rows - 1, int)
        if episode.setup.idle_actions_filtered and (clock := self._clock()):
            self._idle_counts = idle_counts(clock.times_s, clock.period_s)
            self.simulator = self._with_idle_steps()
        self.fit = fit_hidden_state(episode, self.simulator, log)
        log.reset_states = with_start_speed(log.reset_states, self.fit.start_qvel)
        self.has_second_run = episode.setup.has_second_run and episode.states is not None
        self.assumed = [*episode.assumed, *log.assumed, *self.fit.assumed]
        self.unchecked = [*episode.unchecked, *log.unchecked]
        if count := self._idle_counts.sum():
            self.assumed.append(f"the gaps in the states' clock hold {plural(count, 'idle step')}")
        if episode.absolute_actions is not None and not self._can_place_goals:
            self.unchecked.append(f"{ABSOLUTE}: the robot's place is not exactly known")
        if self.fit.start_is_fitted:
            self.unchecked.append("the first action: the fitted start could stand in for it")

    def _with_idle_steps(self) -> RobosuiteSimulator:
        kept = np.ones(self.episode.actions.shape[1])
        for arm in self.simulator.layout.arms:
            kept[list(self._delta_actions(arm))] = 0
        return cast(RobosuiteSimulator, WithIdleSteps(self.simulator, self._idle_counts, kept))

    @property
    def evidence(self) -> Evidence:
        return "scene" if self.episode.setup.has_objects else "arm"

    @property
    def _can_place_goals(self) -> bool:
        setup = self.episode.setup
        is_exact = not (self.log.solved_arms or setup.base_is_fitted or setup.has_second_run)
        return is_exact and self.simulator.name == "compiled" and self.log.has_whole_period

    def second_run(self) -> "RobosuiteReplayer":
        episode = self.episode
        setup = replace(episode.setup, has_second_run=False)
        observed = from_second_row(replace(episode, setup=setup, states=None))
        return RobosuiteReplayer(
            bind(observed if setup.has_objects else place_robot(observed, False))
        )

    def reset(self) -> None:
        reset_states = self.log.reset_states
        self.simulator.reset(reset_states.qpos[0], reset_states.qvel[0], self.fit.hidden)

    def perturbed_one_steps(self) -> Iterator[Trajectory]:
        reset_states, hidden = self.log.reset_states, self.fit.hidden
        other_routine = replace(hidden, native_collisions=not hidden.native_collisions)
        self.simulator.reset(reset_states.qpos[0], reset_states.qvel[0], other_routine)
        yield self._play_from(reset_states)
        yield from super().perturbed_one_steps()

    @property
    def is_from_older_mujoco(self) -> bool:
        return not self.episode.setup.release.composite

    def check_inputs(self, open_loop: Kinematics) -> CheckInputs:
        log = self.log
        goals = absolute_columns(self.episode, log.states, log.precision)
        absolute = list(goals) if self._can_place_goals else []
        return CheckInputs(
            self._noise(),
            limitations=tuple(self._limitations()),
            redundant_columns=(*log.redundant_columns, *absolute),
            other_episodes_columns=partial(self.episode.sample, _guessed_columns),
            loosely_sampled_columns=(
                None if log.has_whole_period else tuple(log.loosely_sampled_columns)
            ),
            clock=self._clock(),
            arms_alone=tuple(self._arms_alone()),
            action_limits=self._action_limits(),
        )

    def _noise(self) -> Noise:
        layout = self.simulator.layout
        grippers = {arm.name: known_gripper(layout.model, arm) for arm in layout.arms}
        linkages = {name for name, known in grippers.items() if known and known.varies_with_mujoco}
        yaws = layout.qpos_of([base[-1] for base in layout.mobile_bases.values()])
        return Noise(
            self.log.precision,
            rest_pose_is_fitted=self.fit.rest_pose_is_fitted,
            base_has_turned=bool(
                np.abs(self.log.states.qpos[:, yaws]).max(initial=0) > _TURNED_RAD
            ),
            linkage_arms=frozenset(linkages),
            unknown_start_speed_rows=_FITTED_START_ROWS if self._has_unknown_start_speed() else 0,
            near_object_of_unknown_size=self._near_object_of_unknown_size(),
            objects_of_unknown_mass=self._objects_of_unknown_mass(),
        )

    def _has_unknown_start_speed(self) -> bool:
        is_fitted = not self.log.has_speeds and self.fit.start_is_fitted
        return is_fitted or self.episode.setup.first_state_is_early

    def _arms_alone(self) -> Iterator[ArmAlone]:
        layout, log = self.simulator.layout, self.log
        for arm in () if self.episode.setup.has_objects else layout.arms:
            jacobian = ArmJacobian(layout, arm)
            joints_rad = log.states.qpos[:, layout.qpos_of(arm.joints)]
            gripper, open_m = known_gripper(layout.model, arm), None
            if (
                gripper
                and len(gripper.actuators) == len(arm.fingers)
                and layout.is_slide(arm.fingers[0])
            ):
                low_m, high_m = layout.model.jnt_range[arm.fingers].T
                open_m = np.where(np.array(gripper.closing_direction) < 0, high_m, low_m)
            yield ArmAlone(
                arm.name,
                has_speeds=log.has_speeds,
                has_joints=arm.name in log.measured_arms,
                base_is_fitted=self.episode.setup.base_is_fitted,
                joints_are_doubtful=self.episode.setup.joints_are_doubtful,
                is_unmodelled=np.isin(
                    np.arange(log.rows) - 1, self.episode.setup.base_driving_steps
                ),
                delta_actions=self._delta_actions(arm),
                open_fingers_m=open_m,
                tool_inertia=partial(jacobian.tool_inertia, joints_rad),
            )

    def _objects_of_unknown_mass(self) -> frozenset[str]:
        layout, setup = self.simulator.layout, self.episode.setup
        if setup.model_xml is None:
            return frozenset()
        bodies = [layout.model.body(name).id for name in physics_model(setup)[1].with_mass if name]
        return frozenset(layout.group_names[layout.body_group[body]] for body in bodies)

    def _delta_actions(self, arm: RobosuiteArm) -> dict[int, Floats]:
        """Return the six numbers that move an arm, if it has one robot and an OSC to itself."""
        setup, actions = self.episode.setup, self.episode.actions
        config = arm_configs(setup.controllers[arm.robot]).get(arm.side, {})
        is_delta = config.get("type") == "OSC_POSE" and config.get("input_type") != "absolute"
        if not is_delta or self.simulator.name != "compiled":
            return {}
        first = arm.robot * actions.shape[1] // len(setup.controllers)
        return {index: actions[:, index] for index in range(first, first + 6)}

    def _near_object_of_unknown_size(self) -> Flags:
        """Return the rows on which a tool is near an object whose randomised size is not known."""
        setup, states = self.episode.setup, self.log.states
        is_near = np.zeros(self.log.rows, bool)
        if setup.model_xml is None and setup.environment.randomised:
            for arm in self.simulator.layout.arms:
                for item in self.log.objects:
                    apart_m = states.position_m(f"{arm.name}_eef") - states.position_m(item.name)
                    is_near |= np.linalg.norm(apart_m, axis=1) < _WITHIN_REACH_M
        return is_near

    def _clock(self) -> Clock | None:
        if (states := self.episode.states) is None:
            return None
        timestep_s = self.simulator.layout.model.opt.timestep
        period_s = self.simulator.physics_steps * timestep_s
        times_s = states[:, 0] - period_s * np.r_[0, self._idle_counts.cumsum()]
        return Clock(times_s, period_s, timestep_s, self.episode.states_precision)

    def _action_limits(self) -> ActionLimits | None:
        actions, simulator = self.episode.actions, self.simulator
        arms = simulator.layout.arms
        if len(arms) != len(self.episode.setup.controllers):  # the grippers' indices are not known
            return None
        arm_width = actions.shape[1] // len(arms)
        grippers = (
            arm_width * (index + 1) - 1 for index, arm in enumerate(arms) if len(arm.fingers)
        )
        return ActionLimits(actions, simulator.action_low, simulator.action_high, tuple(grippers))

    def _limitations(self) -> Iterator[Limitation]:
        setup, release = self.episode.setup, self.fit.hidden.release
        environment = setup.environment
        has_model = setup.model_xml is not None and not setup.model_is_stock
        is_random = environment.randomised and not environment.mean_geom_sizes_m
        if not has_model and setup.has_objects and is_random:
            yield Limitation(
                Conclusion.MISMATCH | Conclusion.DRIFT,
                f"Supply the episode's XML: only that holds {environment.randomised}.",
            )
        if self.simulator.name != "compiled" and not release.composite:
            yield Limitation(
                Conclusion.MISMATCH,
                f"This controller of robosuite {release.name} can only be run as 1.5 has it.",
            )
        if self.episode.states is None and not self.log.has_whole_period:
            yield Limitation(
                Conclusion.MISMATCH,
                "Supply the states: at this rate robosuite samples observations between actions.",
            )
        if not has_model and not release.composite and set(setup.robots) != {"Panda"}:
            yield Limitation(
                Conclusion.MISMATCH,
                "Supply the episode's XML: this robot may have changed since robosuite "
                f"{release.name}.",
            )

"""Replaying a robosuite episode."""

from collections.abc import Iterator
from dataclasses import replace

import mujoco
import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.layout import FreeObject
from replay.backends.physics.simulator import Trajectory
from replay.backends.replayer import Replayer
from replay.backends.robosuite.build import build_simulator, with_live_masses
from replay.backends.robosuite.hidden_state import fit_hidden_state
from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import RobosuiteSimulator, known_gripper
from replay.core.arrays import Flags
from replay.core.check_inputs import ActionLimits, CheckInputs, Clock, Conclusion, Limitation, Noise
from replay.core.episode import Episode
from replay.core.errors import UnexpectedShape, Unreadable

_EXACT_RAD = 1e-7
_WITHIN_REACH_M = 0.1  # a tool this near an object of unknown size may touch it


def ignore_parked_objects(model: mujoco.MjModel, parked: list[FreeObject]) -> None:
    """Turn off their collisions. They tumble far away, and would take a third of the time."""
    bodies = np.isin(model.body_rootid, [item.body for item in parked])
    geoms = bodies[model.geom_bodyid]
    model.geom_contype[geoms] = model.geom_conaffinity[geoms] = 0
    model.body_contype[bodies] = model.body_conaffinity[bodies] = 0


class RobosuiteReplayer(Replayer):
    """Replays an episode with the hidden controller state that fits its log best."""

    episode: Episode[RobosuiteSetup]
    simulator: RobosuiteSimulator
    log: RobosuiteLog

    def __init__(
        self, episode: Episode[RobosuiteSetup], simulator: RobosuiteSimulator | None = None
    ) -> None:
        notes: list[str] = []
        if simulator is None:
            simulator, notes = build_simulator(episode.setup)
        self.episode, self.simulator = episode, simulator
        self._check_action_width()
        self.log = RobosuiteLog(episode, simulator)
        ignore_parked_objects(simulator.layout.model, self.log.parked)
        self.fit = fit_hidden_state(episode, simulator, self.log)
        self.assumed = [*episode.assumed, *notes, *self.log.assumed, *self.fit.assumed]
        self.unchecked = [*episode.unchecked, *self.log.unchecked]
        if self.fit.rest_pose_is_fitted and self.fit.hidden.starts_from_rest_pose:
            self.unchecked.append("the first action: the fitted pose could stand in for it")

    def _check_action_width(self) -> None:
        width, expected = self.episode.actions.shape[1], len(self.simulator.action_low)
        if width != expected:
            cause = f"The actions are {width} wide, and the controller takes {expected}"
            if self.episode.setup.controller_is_stated:
                raise Unreadable(f"{cause}.")
            raise UnexpectedShape(f"{cause}. Name the recording's controller in a convention file.")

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
        return CheckInputs(
            self._noise(),
            limitations=tuple(self._limitations()),
            redundant_columns=tuple(log.redundant_columns),
            loosely_sampled_columns=(
                None if log.has_whole_period else tuple(log.loosely_sampled_columns)
            ),
            clock=self._clock(),
            action_limits=self._action_limits(),
        )

    def _noise(self) -> Noise:
        layout = self.simulator.layout
        grippers = {arm.name: known_gripper(layout.model, arm) for arm in layout.arms}
        linkages = {name for name, known in grippers.items() if known and known.varies_with_mujoco}
        return Noise(
            self.log.precision,
            rest_pose_is_fitted=self.fit.rest_pose_is_fitted,
            linkage_arms=frozenset(linkages),
            near_object_of_unknown_size=self._near_object_of_unknown_size(),
        )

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
        return Clock(states[:, 0], period_s, timestep_s, self.episode.states_precision)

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
        environment, has_model = setup.environment, setup.model_xml is not None
        if not has_model and environment.randomised and not environment.mean_geom_sizes_m:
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


def make_robosuite_replayer(episode: Episode[RobosuiteSetup]) -> RobosuiteReplayer:
    """Return a replayer with the saved XML's masses or the live scene's, whichever fit better."""
    replayer = RobosuiteReplayer(episode)
    if replayer.fit.misfit_rad > _EXACT_RAD and (setup := with_live_masses(episode.setup)):
        live = RobosuiteReplayer(replace(episode, setup=setup))
        if live.fit.misfit_rad < replayer.fit.misfit_rad:
            live.assumed.append("visual geoms have no mass, as before the XML was saved")
            return live
    return replayer

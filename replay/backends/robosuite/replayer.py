"""Replaying a robosuite episode."""

from collections.abc import Iterator
from dataclasses import replace

import mujoco
import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.layout import FreeObject
from replay.backends.replayer import Replayer
from replay.backends.robosuite.build import build_simulator, with_live_masses
from replay.backends.robosuite.hidden_state import fit_hidden_state
from replay.backends.robosuite.log import RobosuiteLog
from replay.backends.robosuite.simulator import RobosuiteSimulator, known_gripper
from replay.backends.simulator import Trajectory
from replay.checks.action_values import beyond_range, odd_signs
from replay.checks.consistency import clock_gap, contradiction
from replay.checks.thresholds import Noise
from replay.checks.verdict import Verdict
from replay.core.arrays import Flags
from replay.core.channels import Errors
from replay.core.episode import Episode, RobosuiteSetup
from replay.core.errors import UnexpectedShape, Unreadable
from replay.core.findings import Finding

_EXACT_RAD = 1e-7
_WITHIN_REACH_M = 0.1  # of the tool, for an object whose true size is not known


def ignore_parked_objects(model: mujoco.MjModel, parked: list[FreeObject]) -> None:
    """They tumble through each other far away, and would take a third of the time."""
    bodies = np.isin(model.body_rootid, [item.body for item in parked])
    geoms = bodies[model.geom_bodyid]
    model.geom_contype[geoms] = model.geom_conaffinity[geoms] = 0
    model.body_contype[bodies] = model.body_conaffinity[bodies] = 0


class RobosuiteReplayer(Replayer):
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
        if self.fit.rest_pose_is_fitted and self.fit.hidden.starts_from_built_pose:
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

    def one_step_variants(self) -> Iterator[Trajectory]:
        reset_states, hidden = self.log.reset_states, self.fit.hidden
        other_routine = replace(hidden, native_collisions=not hidden.native_collisions)
        self.simulator.reset(reset_states.qpos[0], reset_states.qvel[0], other_routine)
        yield self._play_from(reset_states)
        yield from super().one_step_variants()

    def noise(self) -> Noise:
        layout = self.simulator.layout
        grippers = {arm.name: known_gripper(layout.model, arm) for arm in layout.arms}
        linkages = {name for name, known in grippers.items() if known and known.varies_with_mujoco}
        return Noise(self.log.precision, self.fit.rest_pose_is_fitted, frozenset(linkages))

    def warnings(self) -> list[str]:
        actions, simulator = self.episode.actions, self.simulator
        arms = simulator.layout.arms
        each = actions.shape[1] // len(arms)
        grippers = [each * (index + 1) - 1 for index, arm in enumerate(arms) if len(arm.fingers)]
        if len(arms) != len(self.episode.setup.controllers):  # then its places are not known
            return []
        limits = simulator.action_low, simulator.action_high
        return [*odd_signs(actions, grippers), *beyond_range(actions, *limits, grippers)]

    def maybe_contact(self) -> Flags:
        setup, states = self.episode.setup, self.log.states
        is_near = super().maybe_contact()
        if setup.model_xml is None and setup.environment.randomised:
            for arm in self.simulator.layout.arms:
                for item in self.log.objects:
                    apart_m = states.position_m(f"{arm.name}_eef") - states.position_m(item.name)
                    is_near |= np.linalg.norm(apart_m, axis=1) < _WITHIN_REACH_M
        return is_near

    def findings(
        self, replayed: Kinematics, step_errors: Errors | None, unchecked: list[str]
    ) -> list[Finding]:
        episode, redundant_columns = self.episode, self.log.redundant_columns
        against = "the other observations" if episode.states is None else "the stored states"
        found = [contradiction(duplicate, against) for duplicate in redundant_columns]
        if any(found) and not self.log.has_whole_period:
            unchecked.append(
                "the observations' timing: at this rate robosuite samples between actions"
            )
            found = [contradiction(own, against) for own in self.log.telling_duplicates]
        if episode.states is not None:
            timestep_s = self.simulator.layout.model.opt.timestep
            times_s = episode.states[:, 0]
            slack_s = timestep_s / 2 + 2 * episode.states_precision * np.abs(times_s).max()
            found.append(clock_gap(times_s, self.simulator.physics_steps * timestep_s, slack_s))
        return [finding for finding in found if finding is not None]

    def doubt(self, verdict: Verdict, has_findings: bool) -> str | None:
        setup, release = self.episode.setup, self.fit.hidden.release
        environment, has_model = setup.environment, setup.model_xml is not None
        lacks_shape = not has_model and environment.randomised and not environment.mean_geom_sizes_m
        if lacks_shape and verdict in ("mismatched", "drifted"):
            return f"Supply the episode's XML: only that holds {environment.randomised}."
        if verdict != "mismatched":
            return None
        if self.simulator.name != "compiled" and not release.composite:
            return f"This controller of robosuite {release.name} can only be run as 1.5 has it."
        if self.episode.states is None and not self.log.has_whole_period:
            return "Supply the states: at this rate robosuite samples observations between actions."
        if not has_model and not release.composite and set(setup.robots) != {"Panda"}:
            since = f"robosuite {release.name}"
            return f"Supply the episode's XML: this robot may have changed since {since}."
        return None


def make_robosuite_replayer(episode: Episode[RobosuiteSetup]) -> RobosuiteReplayer:
    replayer = RobosuiteReplayer(episode)
    if replayer.fit.misfit_rad > _EXACT_RAD and (setup := with_live_masses(episode.setup)):
        live = RobosuiteReplayer(replace(episode, setup=setup))
        if live.fit.misfit_rad < replayer.fit.misfit_rad:
            live.assumed.append("visual geoms have no mass, as before the XML was saved")
            return live
    return replayer

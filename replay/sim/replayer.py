"""One episode, ready to be played."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from replay.episode import Episode
from replay.errors import Unreadable, Unverifiable
from replay.sim.base import Simulator, Trajectory
from replay.sim.build import build_simulator, with_live_masses
from replay.sim.hidden import fit_hidden_state
from replay.sim.log import Log

_EXACT_RAD = 1e-7
_NUDGE_RAD = 2e-5


class Replayer:
    def __init__(self, episode: Episode, simulator: Simulator | None = None) -> None:
        notes: list[str] = []
        if simulator is None:
            simulator, notes = build_simulator(episode.setup)
        self.episode, self.simulator = episode, simulator
        self._check_action_width()
        self.log = Log(episode, simulator)
        self._ignore_parked_objects()
        self.fit = fit_hidden_state(episode, simulator, self.log)
        self.assumed = [*episode.assumed, *notes, *self.log.assumed, *self.fit.assumed]
        self.unchecked = [*episode.unchecked, *self.log.unchecked]
        if self.fit.posture_is_estimated and self.fit.hidden.starts_from_built_pose:
            self.unchecked.append("the first action: the fitted pose could stand in for it")

    def _check_action_width(self) -> None:
        width, expected = self.episode.actions.shape[1], len(self.simulator.action_low)
        if width != expected:
            cause = f"The actions are {width} wide, and the controller takes {expected}"
            if self.episode.setup.controller_is_stated:
                raise Unreadable(f"{cause}.")
            raise Unverifiable(f"{cause}. Name the recording's controller in a convention file.")

    def _ignore_parked_objects(self) -> None:
        """They tumble through each other far away, and would take a third of the time."""
        model = self.simulator.layout.model
        bodies = np.isin(model.body_rootid, [item.body for item in self.log.parked])
        geoms = bodies[model.geom_bodyid]
        model.geom_contype[geoms] = model.geom_conaffinity[geoms] = 0
        model.body_contype[bodies] = model.body_conaffinity[bodies] = 0

    def reset(self) -> None:
        anchors = self.log.anchors
        self.simulator.reset(anchors.qpos[0], anchors.qvel[0], self.fit.hidden)

    def open_loop(self) -> Trajectory:
        self.reset()
        return self.simulator.play(self.episode.actions)

    def one_step(self) -> Trajectory:
        """Row `t + 1` is where action `t` leads from logged row `t`."""
        self.reset()
        return self.simulator.play(self.episode.actions[: self.log.rows - 1], self.log.anchors)

    def one_step_variants(self) -> Iterator[Trajectory]:
        """The same with the other collision routine, and with the arms nudged either way."""
        anchors, hidden = self.log.anchors, self.fit.hidden
        layout = self.simulator.layout
        nudge_rad = np.zeros(layout.model.nq)
        nudge_rad[layout.qpos_of(layout.arm_joints)] = _NUDGE_RAD
        other_routine = replace(hidden, native_collisions=not hidden.native_collisions)
        for state, sign in ((other_routine, 0), (hidden, 1), (hidden, -1)):
            self.simulator.reset(anchors.qpos[0], anchors.qvel[0], state)
            nudged = anchors._replace(qpos=anchors.qpos + sign * nudge_rad)
            yield self.simulator.play(self.episode.actions[: self.log.rows - 1], nudged)


def make_replayer(episode: Episode) -> Replayer:
    replayer = Replayer(episode)
    if replayer.fit.misfit_rad > _EXACT_RAD and (setup := with_live_masses(episode.setup)):
        live = Replayer(replace(episode, setup=setup))
        if live.fit.misfit_rad < replayer.fit.misfit_rad:
            live.assumed.append("visual geoms have no mass, as before the XML was saved")
            return live
    return replayer

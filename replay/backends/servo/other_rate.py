"""Solving for joint targets at another rate."""

from dataclasses import replace

import numpy as np

from replay.backends.following import LoggedPath, Motion
from replay.backends.servo.commands import action_parts
from replay.backends.servo.replayer import ServoReplayer
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.simulator import ServoSimulator
from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.core.errors import Unverifiable

_REACH_RAD = 0.5  # from the recorded target


def at_rate(episode: Episode[ServoSetup], rate_hz: float) -> Motion:
    replayer = ServoReplayer(episode)
    setup, old = replayer.episode.setup, replayer.simulator
    if setup.environment.mobile_base or setup.environment.lift:
        raise Unverifiable("Another rate is solved only for arms on a fixed base.")
    path, simulator = LoggedPath(replayer, rate_hz), ServoSimulator(replace(setup, rate_hz=rate_hz))
    for flags in ("disableflags", "enableflags"):  # the collisions that fit the log
        setattr(simulator.layout.model.opt, flags, getattr(old.layout.model.opt, flags))
    replayer.reset()
    simulator.reset(old.data.qpos, old.data.qvel, replayer.log.commands[0])
    indices = np.arange(episode.actions.shape[1])
    arms = [
        indices[span] for part, span in action_parts(setup.environment) if part.kind == "joints"
    ]
    free, last = np.hstack(arms), len(episode.actions) - 1

    def first_guesses(actions: Floats) -> Floats:
        """Give the arms the last of the recorded targets that fall within each new step."""
        rows = np.ceil(np.arange(1, len(actions) + 1) * setup.rate_hz / rate_hz - 1e-6) - 1
        actions[:, free] = replayer.episode.actions[rows.astype(int).clip(0, last)][:, free]
        return actions

    return path.follow(simulator, first_guesses, free, by_pose=False, reach=_REACH_RAD)

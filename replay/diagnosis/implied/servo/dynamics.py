"""The rate and the stiffness of servos that are simulated exactly."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from replay.backends.servo.log import ServoLog
from replay.backends.servo.setup import ServoSetup
from replay.backends.servo.simulator import ServoSimulator
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.explanation import Explanation, Fault
from replay.diagnosis.fitting import rounded
from replay.diagnosis.implied.rates import rate_fault
from replay.diagnosis.implied.servo.logged import is_exact
from replay.diagnosis.search_episode import SearchEpisode, comparison_of

_FITTED_STEPS = 50
_BETTER_FACTOR = 4.0
_FARTHEST_FACTOR = 6.0


def other_dynamics(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    options = _better_dynamics(episodes[0]) if is_exact(episodes[0]) else ()
    return [comparison_of(episodes, presumed=option) for option in options]


def _better_dynamics(episode: SearchEpisode) -> Iterator[Explanation]:
    """Yield a rate and a stiffness that clearly fit better. The actions must be right already."""
    setup = episode.decoded.setup

    def misfit(setup: ServoSetup) -> float:
        decoded = replace(episode.decoded, setup=setup)
        simulator = ServoSimulator(setup)
        log, layout = ServoLog(decoded, simulator), simulator.layout
        count, joints = min(_FITTED_STEPS, log.rows // 2), layout.qpos_of(layout.arm_joints)
        simulator.reset(log.reset_states.qpos[0], log.reset_states.qvel[0], log.commands[0])
        episode.cache.spend(count, 1 / 2)
        run = simulator.play(decoded.actions[:count], log.reset_states)
        errors_rad = np.abs(run.qpos - log.reset_states.qpos[: count + 1])[1:, joints].max(axis=1)
        return float(np.exp(np.log(np.nan_to_num(errors_rad, nan=1) + 1e-8).mean()))

    declared = misfit(setup)
    timestep_s = ServoSimulator(setup).layout.model.opt.timestep
    by_count: dict[int, float] = {}

    def at_period(factor: float) -> float:
        count = max(round(factor / setup.rate_hz / timestep_s), 1)
        if count not in by_count:
            by_count[count] = misfit(replace(setup, rate_hz=1 / (count * timestep_s)))
        return by_count[count]

    usual_hz = setup.environment.rate_hz
    rate_hz, remaining = usual_hz, misfit(replace(setup, rate_hz=usual_hz))
    if remaining > declared / _BETTER_FACTOR**2:
        _best_factor(at_period, 0.03)
        count = min(by_count, key=by_count.__getitem__)
        if by_count[count] < remaining:
            rate_hz, remaining = rounded(1 / (count * timestep_s), 6), by_count[count]
    if remaining < declared / _BETTER_FACTOR:
        yield Explanation(
            (rate_fault(rate_hz, setup.rate_hz),), float(np.log(remaining / declared))
        )

    if remaining > declared / _BETTER_FACTOR**3:
        factor = _best_factor(
            lambda factor: misfit(replace(setup, stiffness=setup.stiffness * factor)), 1e-4
        )
        stiffness = rounded(setup.stiffness * factor, 4)
        if (remaining := misfit(replace(setup, stiffness=stiffness))) < declared / _BETTER_FACTOR:
            robot = setup.environment.name
            description = f"The arms' servos are {stiffness:g} times as stiff as those of {robot}"
            settings = {"servo": {"stiffness": stiffness}}
            fault = Fault(
                "controller_gains", "", description, "with those gains", settings=settings
            )
            yield Explanation((fault,), float(np.log(remaining / declared)))


def _best_factor(misfit: Callable[[float], float], within: float) -> float:
    """Return the factor with the lowest misfit, searched on a logarithmic scale."""
    farthest = np.log(_FARTHEST_FACTOR)
    found = minimize_scalar(
        lambda log: misfit(float(np.exp(log))),
        bounds=(-farthest, farthest),
        method="bounded",
        options={"xatol": within, "maxiter": 20},
    )
    return float(np.exp(found.x))

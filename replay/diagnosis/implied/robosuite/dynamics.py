"""A robosuite recording's rate and gains, which show in its speeds whatever the actions say."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from replay.backends.robosuite.compiled import OscConfig
from replay.backends.robosuite.setup import DEFAULT_RATE_HZ
from replay.conventions.corrections import Rescale
from replay.core.arrays import Floats
from replay.diagnosis.explanation import Explanation, Fault
from replay.diagnosis.fitting import rounded
from replay.diagnosis.implied.rates import rate_fault
from replay.diagnosis.implied.robosuite.command_solver import EXACT_M, CommandSolver

_FITTED_STEPS = 8
# The factors by which another rate, fitted gains and the default gains have to divide the misfit.
_BETTER_RATE, _BETTER_GAINS, _BETTER_DEFAULTS = 3.0, 20.0, 10.0
_SAME_GAIN, _ROUND_GAIN = 0.004, 2e-3
_NEGLIGIBLE_CHANGE = 0.05
_SUBSAMPLED_FACTOR = 1.4  # times the usual period
_MOST_PHYSICS_STEPS = 250
_GAINS = ("kp", "damping_ratio")


class DynamicsFit:
    """Fits the physics steps per action and the gains, and sets them in the solvers."""

    def __init__(self, solvers: Sequence[CommandSolver]) -> None:
        solver = self._solver = solvers[0]
        self._solvers, self._decoded = solvers, solver.episode.decoded
        self._declared = solver.compiled.gains
        self._declared_steps = self._physics_steps = solver.compiled.physics_steps
        self._factors = np.ones(2)
        self.spans_actions = False  # whether several actions lie between two rows
        self._timestep_s = solver.layout.model.opt.timestep
        states = self._decoded.states
        self._clock_s = 0.0 if states is None else float(np.median(np.diff(states[:, 0])))
        self._clock_steps = round(self._clock_s / self._timestep_s)
        self._fitted_steps = solver.fast_steps(_FITTED_STEPS)
        if solver.has_speeds and len(self._fitted_steps) > 2:
            self._fit()
        elif 0 < self._clock_steps <= _MOST_PHYSICS_STEPS:
            self._physics_steps = self._clock_steps
        self._set(self._physics_steps, self._factors)

    def _set(self, count: int, factors: Floats) -> None:
        for solver in self._solvers:
            solver.compiled.physics_steps = count
            solver.compiled.set_gains(
                *(factor * gain for factor, gain in zip(factors, self._declared, strict=True))
            )

    def _residuals(self, count: int, factors: Floats) -> Floats:
        self._set(count, factors)
        return self._solver.solve(self._fitted_steps, 6) / EXACT_M

    def _misfit(self, count: int, factors: Floats) -> float:
        return float(np.quantile(np.abs(self._residuals(count, factors)).max(axis=(0, 2)), 0.3))

    def _fit(self) -> None:
        """Choose the number of physics steps, and then the gains if an error remains."""
        usual = round(1 / DEFAULT_RATE_HZ / self._timestep_s)
        misfits = {self._physics_steps: self._misfit(self._physics_steps, self._factors)}
        by_motion = self._steps_by_motion()
        for count in {self._clock_steps, usual, by_motion} - {0, self._physics_steps}:
            # Distance over speed is good to about a tenth.
            if misfits[self._physics_steps] > 1 and abs(np.log(count / by_motion)) < 0.25:
                self._solver.forget(self._fitted_steps)
                misfit = self._misfit(count, self._factors)
                misfits[count] = 2 * misfit if count == by_motion else misfit
        count = min(misfits, key=misfits.__getitem__)
        is_far = abs(np.log(self._physics_steps / by_motion)) > 0.25
        if is_far or _BETTER_RATE * misfits[count] < misfits[self._physics_steps]:
            likely = [
                n for n in (self._clock_steps, usual) if n and abs(np.log(n / by_motion)) < 0.25
            ]
            self._physics_steps = count if count in likely or not likely else likely[0]
            self._physics_steps = self._physics_steps if likely else self._descend(by_motion)
        elif (
            self._clock_steps in misfits
            and misfits[self._clock_steps] < misfits[self._physics_steps]
        ):
            self._physics_steps = self._clock_steps
        self._solver.forget(self._fitted_steps)
        misfit = self._misfit(self._physics_steps, self._factors)
        self.spans_actions = misfit > 1 and self._physics_steps > _SUBSAMPLED_FACTOR * usual
        if misfit > 1 and not self.spans_actions:
            self._factors = self._better_gains(misfit)
            self._solver.forget(self._fitted_steps)

    def _better_gains(self, misfit: float) -> Floats:
        """Return factors for kp and the damping ratio, or ones if none clearly fit better.

        The defaults are tried first, since metadata is often copied from another run.
        """
        usual = OscConfig(type="OSC_POSE")
        declared = np.array([gain.flat[0] for gain in self._declared])
        factors = np.array([usual.kp, usual.damping_ratio]) / np.maximum(declared, 1e-9)
        if (
            not np.allclose(factors, 1)
            and self._misfit(self._physics_steps, factors) < misfit / _BETTER_DEFAULTS
        ):
            return factors
        factors = self._fit_gains(np.ones(2), 1.0)
        if self._misfit(self._physics_steps, factors) < misfit / _BETTER_RATE:
            factors = round_factors(self._fit_gains(factors, 0.1), self._declared)
        factors = np.where(np.abs(factors - 1) < _NEGLIGIBLE_CHANGE, 1, factors)
        is_better = self._misfit(self._physics_steps, factors) < misfit / _BETTER_GAINS
        return factors if is_better else np.ones(2)

    def _steps_by_motion(self) -> int:
        count = (self._solver.period_s or 0) / self._timestep_s
        return int(np.clip(round(count), 2, _MOST_PHYSICS_STEPS))

    def _descend(self, count: int) -> int:
        """Return the number of physics steps at the local minimum of the misfit near `count`."""
        misfits: dict[int, float] = {}
        for _ in range(8):
            for near in {count - 1, count, count + 1} - {0, *misfits}:
                misfits[near] = self._misfit(near, self._factors)
            count = min(misfits, key=misfits.__getitem__)
        return count

    def _fit_gains(self, factors: Floats, coarseness: float) -> Floats:
        # The unknowns start at 1, as the optimiser's first step is in proportion to their size.
        fitted = least_squares(
            lambda logs: self._residuals(self._physics_steps, np.exp(logs - 1)).ravel(),
            np.log(factors) + 1,
            bounds=(-2.5, 4.5),
            loss="cauchy",
            f_scale=3 * coarseness,
            diff_step=0.02 * coarseness,
            xtol=1e-5,
            ftol=3e-3,
            max_nfev=12,
        )
        return np.asarray(np.exp(fitted.x - 1))

    def explanation(self) -> Explanation:
        """Return the faults in the declared rate and gains."""
        return Explanation((*self._rate_faults(), *gain_faults(self._factors, self._declared)))

    def _rate_faults(self) -> list[Fault]:
        period_s, clock = self._physics_steps * self._timestep_s, None
        if self._clock_steps not in (0, self._physics_steps):
            column = self._solver.episode.convention.columns.states
            clock = Rescale(columns=(f"{column}[0:1]",), scale=rounded(period_s / self._clock_s, 9))
        if self._physics_steps == self._declared_steps and clock is None:
            return []
        # robosuite rounds a period down, so that 30 Hz takes as long as 31.25 does.
        whole = range(max(5 * int(0.2 / period_s), 1), int(1 / period_s) + 2)
        fitting = (
            hz for hz in whole if int(1 / hz / self._timestep_s + 1e-3) == self._physics_steps
        )
        rate_hz = next(fitting, rounded(1 / period_s, 7))
        return [
            rate_fault(rate_hz, 1 / self._clock_s if clock else self._decoded.setup.rate_hz, clock)
        ]


def round_factors(factors: Floats, declared: Sequence[Floats]) -> Floats:
    """Round the factors so that they give the declared gains or round ones, if those are near."""
    results = []
    for factor, gain in zip(factors, (values.flat[0] for values in declared), strict=True):
        near = [rounded(factor * gain, digits) / gain for digits in (2, 3)]
        near = [
            option
            for option, weight in zip(near, (1, 0.3), strict=True)
            if abs(option / factor - 1) < weight * _ROUND_GAIN
        ]
        results.append(1.0 if abs(factor - 1) < _SAME_GAIN else next(iter(near), factor))
    return np.array(results)


def gain_faults(factors: Floats, declared: Sequence[Floats]) -> list[Fault]:
    """Return one fault that states the changed gains, or none if both factors are 1."""
    clauses, settings = [], {}
    for name, factor, old in zip(_GAINS, factors, declared, strict=True):
        if factor != 1:
            clauses.append(f"{name} is {factor * old.flat[0]:.4g} and not {old.flat[0]:.4g}")
            values = tuple(rounded(value, 6) for value in factor * old[0])
            settings[name] = values[0] if len(set(values)) == 1 else values
    description = f"The controller's {', and its '.join(clauses)}"
    fault = Fault(
        "controller_gains", "", description, "with those gains", settings={"controller": settings}
    )
    return [fault] if clauses else []

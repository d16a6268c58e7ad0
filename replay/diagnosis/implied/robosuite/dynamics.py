"""A robosuite recording's rate and gains, which show in its speeds whatever the actions say."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from replay.backends.robosuite.compiled import OscConfig
from replay.backends.robosuite.setup import DEFAULT_RATE_HZ
from replay.conventions.corrections import Rescale
from replay.core.arrays import Floats
from replay.diagnosis.explanation import Explanation, Fault, rate_fault
from replay.diagnosis.implied.periods import period_by_speeds_s
from replay.diagnosis.implied.robosuite.command_solver import EXACT_M, OscProbe
from replay.diagnosis.matching.affine import rounded

_STEPS = 8
# The factors by which another rate, fitted gains and the default gains have to divide the misfit.
_BETTER_RATE, _BETTER_GAINS, _USUAL = 3.0, 20.0, 10.0
_SAME_GAIN, _ROUND_GAIN = 0.004, 2e-3
_SLIGHT = 0.025
_SPARSE = 1.4  # times the usual period
_MOST_PHYSICS_STEPS = 250
_GAINS = ("kp", "damping_ratio")


class Dynamics:
    """It keeps the probes at the rate and the gains that it has found."""

    def __init__(self, probes: Sequence[OscProbe]) -> None:
        probe = self._probe = probes[0]
        self._probes, self._episode = probes, probe.specimen.episode
        self._declared = probe.compiled.gains
        self._declared_count = self._count = probe.compiled.physics_steps
        self._factors = np.ones(2)
        self.spans_actions = False  # whether several actions lie between two rows
        self._timestep_s = probe.layout.model.opt.timestep
        states = self._episode.states
        self._clock_s = 0.0 if states is None else float(np.median(np.diff(states[:, 0])))
        self._clock_count = round(self._clock_s / self._timestep_s)
        self._steps = probe.fast_steps(_STEPS)
        if probe.has_speeds and len(self._steps) > 2:
            self._fit()
        elif 0 < self._clock_count <= _MOST_PHYSICS_STEPS:
            self._count = self._clock_count
        self._set(self._count, self._factors)

    @property
    def gains(self) -> tuple[Floats, Floats]:
        return self._factors[0] * self._declared[0], self._factors[1] * self._declared[1]

    def adjust(self, factors: Floats) -> None:
        """By what a later fit has found."""
        total = self._factors * factors
        is_slight = np.abs(total - 1) < _SLIGHT  # within the noise of that fit
        self._factors = round_factors(np.where(is_slight, 1, total), self._declared)
        self._set(self._count, self._factors)

    def _set(self, count: int, factors: Floats) -> None:
        for probe in self._probes:
            probe.compiled.physics_steps = count
            probe.compiled.set_gains(
                *(f * own for f, own in zip(factors, self._declared, strict=True))
            )

    def _misses(self, count: int, factors: Floats) -> Floats:
        self._set(count, factors)
        return self._probe.solve(self._steps, 6) / EXACT_M

    def _misfit(self, count: int, factors: Floats) -> float:
        return float(np.quantile(np.abs(self._misses(count, factors)).max(axis=(0, 2)), 0.3))

    def _fit(self) -> None:
        usual = round(1 / DEFAULT_RATE_HZ / self._timestep_s)
        misfits = {self._count: self._misfit(self._count, self._factors)}
        by_motion = self._count_by_motion()
        for count in {self._clock_count, usual, by_motion} - {0, self._count}:
            # Distance over speed is good to about a tenth.
            if misfits[self._count] > 1 and abs(np.log(count / by_motion)) < 0.25:
                self._probe.forget(self._steps)
                misfit = self._misfit(count, self._factors)
                misfits[count] = 2 * misfit if count == by_motion else misfit
        count = min(misfits, key=misfits.__getitem__)
        is_far = abs(np.log(self._count / by_motion)) > 0.25
        if is_far or _BETTER_RATE * misfits[count] < misfits[self._count]:
            named = [
                n for n in (self._clock_count, usual) if n and abs(np.log(n / by_motion)) < 0.25
            ]
            self._count = count if count in named or not named else named[0]
            self._count = self._count if named else self._downhill(by_motion)
        elif self._clock_count in misfits and misfits[self._clock_count] < misfits[self._count]:
            self._count = self._clock_count
        self._probe.forget(self._steps)
        misfit = self._misfit(self._count, self._factors)
        self.spans_actions = misfit > 1 and self._count > _SPARSE * usual
        if misfit > 1 and not self.spans_actions:
            self._factors = self._better_gains(misfit)
            self._probe.forget(self._steps)

    def _better_gains(self, misfit: float) -> Floats:
        """Metadata is often copied from another run, whose gains this one did not have."""
        usual = OscConfig(type="OSC_POSE")
        declared = np.array([own.flat[0] for own in self._declared])
        factors = np.array([usual.kp, usual.damping_ratio]) / np.maximum(declared, 1e-9)
        if not np.allclose(factors, 1) and self._misfit(self._count, factors) < misfit / _USUAL:
            return factors
        factors = self._fit_gains()
        factors = np.where(np.abs(factors - 1) < _SLIGHT, 1, factors)
        is_better = self._misfit(self._count, factors) < misfit / _BETTER_GAINS
        return factors if is_better else np.ones(2)

    def _count_by_motion(self) -> int:
        count = (period_by_speeds_s(self._probe.log) or 0) / self._timestep_s
        return int(np.clip(round(count), 2, _MOST_PHYSICS_STEPS))

    def _downhill(self, count: int) -> int:
        misfits: dict[int, float] = {}
        for _ in range(8):
            for near in {count - 1, count, count + 1} - {0, *misfits}:
                misfits[near] = self._misfit(near, self._factors)
            count = min(misfits, key=misfits.__getitem__)
        return count

    def _fit_gains(self) -> Floats:
        # The unknowns start at 1, as the optimiser's first step is in proportion to their size.
        fitted = least_squares(
            lambda logs: self._misses(self._count, np.exp(logs - 1)).ravel(),
            np.ones(2),
            bounds=(-2.5, 4.5),
            loss="soft_l1",
            f_scale=10,
            diff_step=0.02,
            xtol=1e-5,
            ftol=1e-2,
            max_nfev=8,
        )
        return round_factors(np.exp(fitted.x - 1), self._declared)

    def explanation(self) -> Explanation:
        return Explanation((*self._rate_faults(), *gain_faults(self._factors, self._declared)))

    def _rate_faults(self) -> list[Fault]:
        period_s, clock = self._count * self._timestep_s, None
        if self._clock_count not in (0, self._count):
            column = self._probe.specimen.convention.columns.states
            clock = Rescale(columns=(f"{column}[0:1]",), scale=rounded(period_s / self._clock_s, 9))
        if self._count == self._declared_count and clock is None:
            return []
        # robosuite rounds a period down, so that 30 Hz takes as long as 31.25 does.
        whole = range(max(5 * int(0.2 / period_s), 1), int(1 / period_s) + 2)
        fitting = (hz for hz in whole if int(1 / hz / self._timestep_s + 1e-3) == self._count)
        rate_hz = next(fitting, rounded(1 / period_s, 7))
        return [
            rate_fault(rate_hz, 1 / self._clock_s if clock else self._episode.setup.rate_hz, clock)
        ]


def round_factors(factors: Floats, declared: Sequence[Floats]) -> Floats:
    """Those for the declared gains, or for round ones, where the estimate is near enough."""
    plain = []
    for factor, gain in zip(factors, (own.flat[0] for own in declared), strict=True):
        near = [rounded(factor * gain, digits) / gain for digits in (2, 3)]
        near = [
            o for o, w in zip(near, (1, 0.3), strict=True) if abs(o / factor - 1) < w * _ROUND_GAIN
        ]
        plain.append(1.0 if abs(factor - 1) < _SAME_GAIN else next(iter(near), factor))
    return np.array(plain)


def gain_faults(factors: Floats, declared: Sequence[Floats]) -> list[Fault]:
    said, settings = [], {}
    for name, factor, old in zip(_GAINS, factors, declared, strict=True):
        if factor != 1:
            said.append(f"{name} is {factor * old.flat[0]:.4g} and not {old.flat[0]:.4g}")
            values = tuple(rounded(value, 6) for value in factor * old[0])
            settings[name] = values[0] if len(set(values)) == 1 else values
    words = f"The controller's {', and its '.join(said)}"
    fault = Fault("controller_gains", "", words, "with those gains", (), {"controller": settings})
    return [fault] if said else []

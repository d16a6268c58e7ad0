"""A robosuite recording's rate and gains, which show in its speeds whatever the actions say."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from replay.arrays import Floats, Ints
from replay.conventions.corrections import Rescale
from replay.conventions.recorder import DEFAULT_RATE_HZ
from replay.diagnosis.evidence.osc_probe import EXACT_M, OscProbe
from replay.diagnosis.explanation import Explanation, Fault, single
from replay.diagnosis.matching.lines import rounded
from replay.sim.robosuite.compiled import CompiledSimulator

_STEPS = 10
_CLEARLY_BETTER = 20.0
_SAME_GAIN = 0.004
_MOST_PHYSICS_STEPS = 250


def rate_fault(rate_hz: float, declared_hz: float, clock: Rescale | None = None) -> Fault:
    words = f"The recording runs at {rate_hz:.4g} Hz, and not at {declared_hz:.4g}"
    words += ", as its states' clock has it" * (clock is not None)
    settings = {"recorder": {"rate_hz": rate_hz}}
    corrections = (clock,) if clock else ()
    return Fault("control_rate", "", words, "at that rate", corrections, settings)


def clock_period_s(states: Floats | None) -> float:
    """0 where there is no clock."""
    return 0.0 if states is None else float(np.median(np.diff(states[:, 0])))


def fit_dynamics(probes: Sequence[OscProbe]) -> Explanation:
    """It leaves the probes with the rate and gains that it found."""
    probe = probes[0]
    speeds = np.abs(
        np.diff(probe.log.anchors.qpos[:, probe.layout.qpos_of(probe.layout.arm_joints)], axis=0)
    )
    fastest = probe.steps[probe.steps > 0]
    steps = np.sort(fastest[np.argsort(-speeds[fastest].sum(axis=1))[: 2 * _STEPS : 2]])
    for own in probes:
        own.choose_posture(steps if own is probe else own.steps[:: max(len(own.steps) // 5, 1)])
    if not isinstance(probe.simulator, CompiledSimulator) or not probe.has_speeds or len(steps) < 3:
        return Explanation()
    fit = _Fit(probe, steps)
    explanation = fit.run()
    for own in probes:
        assert isinstance(own.simulator, CompiledSimulator)
        own.simulator.physics_steps = fit.physics_steps
        own.simulator.set_gains(*fit.gains())
    return explanation


class _Fit:
    def __init__(self, probe: OscProbe, steps: Ints) -> None:
        assert isinstance(probe.simulator, CompiledSimulator) and probe.declared is not None
        self._probe, self._simulator, self._steps = probe, probe.simulator, steps
        self._kp = probe.declared["kp"]
        self._damping = probe.declared["kd"] / np.maximum(2 * np.sqrt(self._kp), 1e-9)
        self._declared_steps = self.physics_steps = probe.simulator.physics_steps
        self._timestep_s = probe.layout.model.opt.timestep
        self._clock_steps = round(clock_period_s(probe.specimen.episode.states) / self._timestep_s)
        self._factors = np.ones(2)  # of kp and of the damping ratio

    def gains(self) -> tuple[Floats, Floats]:
        return self._factors[0] * self._kp, self._factors[1] * self._damping

    def _misses(self, physics_steps: int, factors: Floats) -> Floats:
        self._simulator.physics_steps = physics_steps
        self._simulator.set_gains(factors[0] * self._kp, factors[1] * self._damping)
        return self._probe.solve(self._steps, 6)

    def _misfit(self, physics_steps: int, factors: Floats) -> float:
        return float(np.quantile(np.abs(self._misses(physics_steps, factors)).max(axis=(0, 2)), 0.3))

    def run(self) -> Explanation:
        declared = self._misfit(self.physics_steps, self._factors)
        if declared < EXACT_M:
            return self._explanation()
        bar = max(declared / _CLEARLY_BETTER, EXACT_M / 4)
        usual = round(1 / DEFAULT_RATE_HZ / self._timestep_s)
        named = [
            n for n in dict.fromkeys([self._clock_steps, usual]) if 0 < n <= _MOST_PHYSICS_STEPS
        ]
        for count in (n for n in named if n != self._declared_steps):
            if self._misfit(count, self._factors) < bar:
                self.physics_steps = count
                return self._explanation()
        for count in dict.fromkeys([self._declared_steps, *named[:1]]):
            factors, misfit = self._fit_gains(count)
            if misfit < bar:
                self.physics_steps, self._factors = count, factors
                return self._explanation()
        if not self._clock_steps:
            count = self._nearest_period()
            if self._misfit(count, self._factors) < bar:
                self.physics_steps = count
        return self._explanation()

    def _fit_gains(self, physics_steps: int) -> tuple[Floats, float]:
        def misses(logs: Floats) -> Floats:
            return self._misses(physics_steps, np.exp(logs - 1)).ravel() / EXACT_M

        # From 1, since the optimiser takes its first step and its differences in proportion.
        fitted = least_squares(
            misses,
            np.ones(2),
            bounds=(-2.5, 4.5),
            loss="soft_l1",
            f_scale=10,
            diff_step=0.01,
            xtol=1e-5,
            max_nfev=8,
        )
        factors = np.exp(fitted.x - 1)
        for index, declared in enumerate((self._kp.flat[0], self._damping.flat[0])):
            plain = (
                declared,
                *(rounded(factors[index] * declared, digits) for digits in (2, 3, 5)),
            )
            slacks = (_SAME_GAIN, 3e-4, 3e-4, 1)
            factors[index] = next(
                value / declared
                for value, slack in zip(plain, slacks, strict=True)
                if abs(value / declared / factors[index] - 1) < slack
            )
        return factors, self._misfit(physics_steps, factors)

    def _nearest_period(self) -> int:
        """From distance over speed, and then downhill."""
        log, layout, steps = self._probe.log, self._probe.layout, self._steps
        joints_rad = log.anchors.qpos[:, layout.qpos_of(layout.arm_joints)]
        speeds = log.anchors.qvel[:, layout.dofs_of(layout.arm_joints)]
        mean, moved = (
            (speeds[steps] + speeds[steps + 1]) / 2,
            joints_rad[steps + 1] - joints_rad[steps],
        )
        count = round(float(np.sum(moved * mean) / np.sum(mean**2 + 1e-12)) / self._timestep_s)
        misfits: dict[int, float] = {}
        count = int(np.clip(count, 2, _MOST_PHYSICS_STEPS))
        for _ in range(8):
            for near in {count - 1, count, count + 1} - {0, *misfits}:
                misfits[near] = self._misfit(near, self._factors)
            count = min(misfits, key=misfits.__getitem__)
        return count

    def _explanation(self) -> Explanation:
        total, setup = Explanation(), self._probe.specimen.episode.setup
        clock = None
        if self._clock_steps and self._clock_steps != self.physics_steps:
            factor = (
                self.physics_steps
                * self._timestep_s
                / clock_period_s(self._probe.specimen.episode.states)
            )
            if (
                self._clock_steps == self._declared_steps != self.physics_steps
                or self._misfit(self.physics_steps, self._factors) < EXACT_M
            ):
                column = self._probe.specimen.convention.columns.states
                clock = Rescale(columns=(f"{column}[0:1]",), scale=rounded(factor, 9))
        if self.physics_steps != self._declared_steps or clock:
            rate_hz = 1 / (self.physics_steps * self._timestep_s)
            # robosuite rounds a period down, so that 30 Hz takes as long as 31.25 does.
            whole = [n for n in range(5 * int(rate_hz / 5), int(rate_hz) + 1) if n]
            rate_hz = next(
                (n for n in whole if int(1 / n / self._timestep_s + 1e-3) == self.physics_steps),
                rounded(rate_hz, 7),
            )
            total += single(rate_fault(rate_hz, setup.rate_hz, clock))
        gains = {
            name: (new[0], old[0])
            for name, new, old in zip(
                ("kp", "damping_ratio"), self.gains(), (self._kp, self._damping), strict=True
            )
            if not np.allclose(new, old)
        }
        if gains:
            said = ", and ".join(
                f"{name} is {new[0]:.4g} and not {old[0]:.4g}" for name, (new, old) in gains.items()
            )
            settings = {name: _compact(new) for name, (new, _) in gains.items()}
            words, cure = f"The controller's {said}", "with those gains"
            total += single(
                Fault("controller_gains", "", words, cure, settings={"controller": settings})
            )
        return total


def _compact(values: Floats) -> float | tuple[float, ...]:
    own = tuple(rounded(value, 6) for value in values)
    return own[0] if len(set(own)) == 1 else own

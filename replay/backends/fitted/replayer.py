"""Checking an episode against a fitted chain. Its "replay" is the logged joints on that chain."""

from collections.abc import Iterator

import numpy as np

from replay.backends.physics.kinematics import Kinematics
from replay.backends.replayer import Replayer
from replay.backends.servo.log import ServoLog, no_evidence
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.tools import commanded_pose_findings, pose_channels
from replay.backends.simulator import Trajectory
from replay.checks.thresholds import Noise
from replay.checks.verdict import Verdict
from replay.core.arrays import Flags, Floats
from replay.core.channels import Channel, Errors, errors_between
from replay.core.episode import Episode, ServoSetup
from replay.core.errors import Unverifiable
from replay.core.findings import Finding
from replay.core.quantity import Quantity

_CERTAIN_SHARE = 0.4  # of the tolerance: a row that the chain predicts less surely is not judged
_LEAST_JUDGED_SHARE = 0.5
# Where the dataset fits closely, so must every row: the bar is a share of the tolerance.
_TIMES_NOISE, _LEAST_SHARE = 20.0, 0.2
_NOTABLE_LAG_ROWS = 0.005
_TRUSTED_MM, _SEEN_WITHIN = 0.1, 0.001
_TRAVEL_M = 0.02
_ROUGH_FACTOR, _ROUGH_SHARE, _WILD_FACTOR = 2.0, 0.25, 15.0
_BLIND_SPOTS = (
    "dynamics: the model was fitted to this robot's joints and poses, and nothing was simulated",
    "what a fit absorbs if every episode has it: a joint's sign or zero, the poses' frame or "
    "scale, the tool's offset, arms swapped in state and action alike",
    "actions early by any number of steps, or late by less than the servo's own lag",
)


def _followed(setup: ServoSetup) -> str:
    lags = ", ".join(
        f"{name} by {lag} step{'s' * (lag > 1)}" for name, lag in setup.lags_steps.items()
    )
    return f" The state follows the actions, and trails them: {lags}." if lags else ""


def _without_model(episode: Episode[ServoSetup]) -> str:
    setup = episode.setup
    unknown = ", ".join(s.quantity.of for s in episode.signals if s.quantity.kind == "values")
    if setup.copies and not setup.lags_steps and not any(q.is_pose for q in setup.copies):
        return no_evidence(setup)
    unread = f" Not understood: {unknown}." if unknown else ""
    return (
        f"{setup.why_no_model}{_followed(setup)}{unread} Supply the robot's URDF or MJCF with "
        "--env, or name its joints and poses in a convention file: replay inspect --write-config "
        "starts one."
    )


class KinematicReplayer(Replayer):
    episode: Episode[ServoSetup]
    simulator: ServoSimulator
    log: ServoLog
    has_dynamics = False
    remark = "The model was fitted, and no dynamics were checked."

    def __init__(self, episode: Episode[ServoSetup]) -> None:
        setup = episode.setup
        if setup.why_no_model:
            raise Unverifiable(_without_model(episode))
        self.episode, self.simulator = episode, ServoSimulator(setup)
        self.simulator.name = "kinematic"
        log = self.log = ServoLog(episode, self.simulator)
        logged = {
            signal.quantity.of for signal in episode.signals if "joint" in signal.quantity.kind
        }
        self._arms = [arm for arm in log.posed_arms if arm in logged]
        if not self._arms:
            raise Unverifiable("A fitted model needs both joints and poses in the log.")
        lags = [
            f"{name} trails its commands by {n} step{'s' * (n > 1)}"
            for name, n in setup.lags_steps.items()
        ]
        self.assumed = [*episode.assumed, *log.assumed, *lags]
        self.unchecked = [*_BLIND_SPOTS, *log.unchecked, *episode.unchecked]

        if any(quantity.kind == "joints" for quantity in setup.copies):
            self.remark += (
                " The actions copy the next state, so only joints and poses are compared."
            )
        layout, sampled = self.simulator.layout, log.by_joints.qpos.copy()
        for arm in self._arms:
            own = layout.qpos_of(layout.joint_groups[arm])
            lag_rows = setup.environment.arms[arm].fit.pose_lag_s * setup.rate_hz
            sampled[:, own] -= lag_rows * np.gradient(sampled[:, own], axis=0)
            if abs(lag_rows) > _NOTABLE_LAG_ROWS:
                lag_ms = 1000 * lag_rows / setup.rate_hz
                self.assumed.append(f"{arm}'s poses were sampled {lag_ms:.2g} ms before its joints")
        log.by_joints, ghost = Kinematics(layout, sampled, log.by_joints.qvel), sampled.copy()
        self._is_judged = {arm: self._covered(arm, log.by_joints) for arm in self._arms}
        for arm, is_judged in self._is_judged.items():
            ghost[:, layout.qpos_of(layout.joint_groups[arm])] = log.solved_joints(arm)
            if not is_judged.all():
                self.unchecked.append(f"some rows of {arm}: its joints go beyond what the fit saw")
        log.states = Kinematics(layout, ghost, log.by_joints.qvel)
        log.measurements = {
            channel: np.where(is_judged[:, None], log.measurements[channel], np.nan)
            for arm, is_judged in self._is_judged.items()
            for channel in pose_channels("eef", arm)
            if is_judged.any()
        }
        if not log.measurements:
            raise Unverifiable(
                "The joints go beyond what the fit saw. Supply the model with --env."
            )

    def _covered(self, arm: str, states: Kinematics) -> Flags:
        chain = self.episode.setup.chains.get(arm)
        joints_rad = states.value(Quantity(kind="joints", of=arm))
        lifts = (s.values for s in self.episode.signals if s.quantity.of == "lift")
        lift_m = next(lifts, np.zeros((len(joints_rad), 1)))[: len(joints_rad)]
        inputs, fit = np.hstack([joints_rad, lift_m]), self.episode.setup.environment.arms[arm].fit
        if (
            chain is None
        ):  # a saved fit keeps only the ranges; the closer it is, the further it holds
            low, high = np.array(fit.seen or [(-np.inf, np.inf)]).T
            beyond = (high - low) * np.clip(
                _TRUSTED_MM / max(fit.noise_mm, 1e-9), 0.1, 10
            ) + _SEEN_WITHIN
            return np.array(((inputs > low - beyond) & (inputs < high + beyond)).all(axis=1))
        most_m = _CERTAIN_SHARE * self.episode.tolerances.eef_position_mm / 1000
        return chain.uncertainty_m(inputs) < most_m

    def reset(self) -> None:
        self.simulator.reset(
            self.log.by_joints.qpos[0], self.log.reset_states.qvel[0], self.log.commands[0]
        )

    def open_loop(self) -> Trajectory:
        states = self.log.by_joints
        empty = Trajectory.starting_at(states.layout, self.simulator.data, self.log.rows - 1)
        return empty._replace(qpos=states.qpos, qvel=states.qvel)

    def noise(self) -> Noise:
        return Noise(self.log.precision, has_same_dynamics=False)

    def findings(
        self, replayed: Kinematics, step_errors: Errors | None, unchecked: list[str]
    ) -> list[Finding]:
        log = self.log
        found: list[Finding] = []
        expected = log.measure(replayed)
        for channel, logged in log.measurements.items():
            found += self._contradictions(channel, logged, expected[channel])
        commanded = log.asked_by(self.episode.actions)
        for arm in self._arms:
            is_judged = self._covered(arm, commanded[0])
            found += commanded_pose_findings(self.episode, arm, commanded, is_judged)
        return found

    def _contradictions(
        self, channel: Channel, logged: Floats, expected: Floats
    ) -> Iterator[Finding]:
        errors = errors_between({channel: logged}, {channel: expected})[channel]
        tolerance = self.episode.tolerances.by_channel_kind()[channel.kind]
        noise_mm = self.episode.setup.environment.arms[channel.part].fit.noise_mm
        share = _TIMES_NOISE * noise_mm / self.episode.tolerances.eef_position_mm
        is_exact = share < 1
        off = np.flatnonzero(
            errors > tolerance * (max(share, _LEAST_SHARE) if is_exact else _ROUGH_FACTOR)
        )
        is_wild = np.nanmax(errors) > _WILD_FACTOR * tolerance
        if len(off) and (
            is_exact or is_wild or len(off) > _ROUGH_SHARE * np.isfinite(errors).sum()
        ):
            yield Finding(
                int(off[0]),
                f"The log contradicts itself: at step {off[0]}, {channel} is "
                f"{channel.amount(errors[off[0]])} from where its joints put it on the chain that "
                f"fits the dataset, and they disagree on {len(off)} of {len(errors)} rows.",
            )
        for lead, poses, joints in (
            ("ahead of", logged[:-1], expected[1:]),
            ("behind", logged[1:], expected[:-1]),
        ):
            shifted = errors_between({channel: poses}, {channel: joints})[channel]
            if np.isnan(shifted).all():
                continue
            if np.nanmean(errors) > max(2 * np.nanmean(shifted), tolerance / 10):
                yield Finding(
                    1, f"The log contradicts itself: {channel} runs a step {lead} its joints."
                )

    def doubt(self, verdict: Verdict, has_findings: bool) -> str | None:
        setup = self.episode.setup
        if verdict == "mismatched":
            rough = (
                "Joints and poses agree only roughly. Supply the model with --env, or a tolerance."
            )
            return None if has_findings else rough
        tied = {*setup.lags_steps, *(quantity.of for quantity in setup.copies)}
        moving = [arm for arm in self._arms if not self.log.is_idle(arm)]
        if not moving or any(not tied & {arm, f"{arm}_eef"} for arm in moving):
            return (
                "Only the state could be checked: the arms are not seen to follow any part of the "
                "actions. Name the parts that command them under [actions] in a convention file."
            )
        for signal in self.episode.signals:
            arm = signal.quantity.of.removesuffix("_eef")
            is_left_out = signal.quantity.kind == "position" and arm not in self._arms
            if is_left_out and np.ptp(signal.values, axis=0).max() > _TRAVEL_M:
                return (
                    f"The tool of {arm} moves, and its joints too little to fit. Supply the model."
                )
        if any(self._is_judged[arm].mean() < _LEAST_JUDGED_SHARE for arm in moving):
            return "Most rows go beyond what the fit saw. Supply the model with --env."
        return None

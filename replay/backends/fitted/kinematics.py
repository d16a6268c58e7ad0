"""Checking an episode against a fitted chain, by forward kinematics of the logged joints."""

from collections.abc import Iterator

import numpy as np

from replay.backends.fitted.setup import FittedSetup
from replay.backends.physics.kinematics import Kinematics
from replay.backends.servo.log import ServoLog
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.tools import commanded_poses
from replay.core.arrays import Flags, Ints
from replay.core.channels import errors_between, pose_channels
from replay.core.check_inputs import CommandedPose, Conclusion, FittedPoses, Limitation
from replay.core.episode import Episode
from replay.core.errors import Unverifiable
from replay.core.quantity import Quantity

# A row is judged only if the chain's uncertainty there is under this share of the tolerance.
_MAX_UNCERTAINTY_SHARE = 0.4
_MIN_JUDGED_SHARE = 0.5
_AGREEING_SHARE = 0.1  # of the tolerance
_NOTABLE_LAG_ROWS = 0.005
_TRUSTED_NOISE_MM = 0.1  # a fit this close is trusted for one more range beyond its joint ranges
_RANGE_MARGIN = 0.001  # radians or metres
_MOVING_TOOL_M = 0.02  # a tool that travels further than this is not idle


class FittedKinematics:
    """The logged poses beside those that the fitted chain gives the logged joints."""

    def __init__(self, episode: Episode[FittedSetup]) -> None:
        setup = episode.setup
        self.episode, self.simulator = episode, ServoSimulator(setup)
        self.simulator.name = "kinematic"
        log = self.log = ServoLog(episode, self.simulator)
        logged = {
            signal.quantity.of for signal in episode.signals if "joint" in signal.quantity.kind
        }
        self._arms = [arm for arm in log.posed_arms if arm in logged]
        if not self._arms:
            raise Unverifiable("A fitted model needs both joints and poses in the log.")
        self.assumed, self.unchecked = list(log.assumed), list[str]()
        layout, sampled = self.simulator.layout, log.by_joints.qpos.copy()
        for arm in self._arms:
            indices = layout.qpos_of(layout.joint_groups[arm])
            lag_rows = setup.environment.arms[arm].fit.pose_lag_s * setup.rate_hz
            sampled[:, indices] -= lag_rows * np.gradient(sampled[:, indices], axis=0)
            if abs(lag_rows) > _NOTABLE_LAG_ROWS:
                lag_ms = 1000 * lag_rows / setup.rate_hz
                self.assumed.append(f"{arm}'s poses were sampled {lag_ms:.2g} ms before its joints")
        log.by_joints, solved = Kinematics(layout, sampled, log.by_joints.qvel), sampled.copy()
        self._by_joints = log.measure(log.by_joints)
        errors = errors_between(log.measurements, self._by_joints)
        tolerances, self._is_judged = episode.tolerances.by_channel_kind(), {}
        for arm in self._arms:
            # Rows that agree need no costly look at how far the fit can be trusted there.
            shares = [errors[c] / tolerances[c.kind] for c in pose_channels("eef", arm)]
            rows = np.flatnonzero(np.max(shares, axis=0) > _AGREEING_SHARE)
            self._is_judged[arm] = self._rows_within_fit(arm, rows)
            if not self._is_judged[arm].all():
                self.unchecked.append(f"some rows of {arm}: its joints leave the fitted range")
            joints = layout.qpos_of(layout.joint_groups[arm])
            solved[rows[:, None], joints] = log.solved_joints(arm, rows) if len(rows) else 0
        posed = {s.quantity.of.removesuffix("_eef") for s in episode.signals if s.quantity.is_pose}
        for arm in sorted(posed.difference(self._arms)):
            self.unchecked.append(
                f"the poses of {arm}: its joints move too little, or are not logged"
            )
        log.states = Kinematics(layout, solved, log.by_joints.qvel)
        log.measurements = {
            channel: np.where(is_judged[:, None], log.measurements[channel], np.nan)
            for arm, is_judged in self._is_judged.items()
            for channel in pose_channels("eef", arm)
            if is_judged.any()
        }
        if not log.measurements:
            raise Unverifiable("The joints are outside the range that the model was fitted on.")

    def _rows_within_fit(self, arm: str, doubtful_rows: Ints) -> Flags:
        """Return the rows on which the fit can be trusted to predict the arm's pose."""
        chain = self.episode.setup.fit.chains.get(arm)
        joints_rad = self.log.by_joints.value(Quantity(kind="joints", of=arm))
        lifts = (s.values for s in self.episode.signals if s.quantity.of == "lift")
        lift_m = next(lifts, np.zeros((len(joints_rad), 1)))[: len(joints_rad)]
        inputs, fit = np.hstack([joints_rad, lift_m]), self.episode.setup.environment.arms[arm].fit
        if chain is None:
            # A saved fit keeps only its joint ranges. The closer the fit, the further it holds.
            low, high = np.array(fit.seen or [(-np.inf, np.inf)]).T
            extension = np.clip(_TRUSTED_NOISE_MM / max(fit.noise_mm, 1e-9), 0.1, 10)
            margin = (high - low) * extension + _RANGE_MARGIN
            return np.array(((inputs > low - margin) & (inputs < high + margin)).all(axis=1))
        max_uncertainty_m = _MAX_UNCERTAINTY_SHARE * self.episode.tolerances.eef_position_mm / 1000
        is_within = np.ones(len(inputs), bool)
        is_within[doubtful_rows] = chain.uncertainty_m(inputs[doubtful_rows]) < max_uncertainty_m
        return is_within

    def poses(self) -> Iterator[FittedPoses]:
        by_joints, arms = self._by_joints, self.episode.setup.environment.arms
        for channel, logged in self.log.measurements.items():
            yield FittedPoses(channel, logged, by_joints[channel], arms[channel.part].fit.noise_mm)

    def commanded_poses(self) -> Iterator[CommandedPose]:
        setup = self.episode.setup
        if any(quantity.is_pose for quantity in setup.commands):
            states = self.log.commanded_states(self.episode.actions)
            for arm, is_judged in self._is_judged.items():
                yield from commanded_poses(setup, arm, states, is_judged[1:])

    def limitations(self, is_only_evidence: bool) -> Iterator[Limitation]:
        """Yield what prevents a pass. Beside a fitted response, only a contradiction does."""
        episode = self.episode
        joints = {s.quantity.of: s.values for s in episode.signals if s.quantity.kind == "joints"}
        for signal in episode.signals:
            arm = signal.quantity.of.removesuffix("_eef")
            is_left_out = signal.quantity.kind == "position" and arm not in self._arms
            is_frozen = arm in joints and not np.ptp(joints[arm], axis=0).any()
            moves = is_left_out and np.ptp(signal.values, axis=0).max() > _MOVING_TOOL_M
            if moves and (is_only_evidence or is_frozen):
                reason = f"The tool of {arm} moves, and its joints too little to explain that."
                yield Limitation(Conclusion.PASS, reason)
        if not is_only_evidence:
            return
        yield Limitation(
            Conclusion.UNEXPLAINED_DRIFT,
            "Joints and poses agree only roughly. State a wider tolerance in a convention file.",
        )
        copied = {quantity.of.removesuffix("_eef") for quantity in episode.setup.copies}
        moving = [arm for arm in self._arms if not self.log.is_idle(arm)]
        if not moving or not copied.issuperset(moving):
            yield Limitation(
                Conclusion.PASS,
                "Only the state could be checked: the arms are not seen to follow any part of the "
                "actions. Name the parts that command them under [actions] in a convention file.",
            )
        if any(self._is_judged[arm].mean() < _MIN_JUDGED_SHARE for arm in moving):
            yield Limitation(Conclusion.PASS, "Most rows are outside the fitted range.")

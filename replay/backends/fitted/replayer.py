"""Checking an episode against a fitted chain, by forward kinematics of the logged joints."""

from collections.abc import Iterator

import numpy as np

from replay.backends.fitted.setup import FittedSetup
from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.simulator import Trajectory
from replay.backends.replayer import Replayer
from replay.backends.servo.log import ServoLog, no_evidence_reason
from replay.backends.servo.simulator import ServoSimulator
from replay.backends.servo.tools import commanded_poses
from replay.core.arrays import Flags
from replay.core.channels import pose_channels
from replay.core.check_inputs import CheckInputs, Conclusion, Limitation, Noise
from replay.core.episode import Episode
from replay.core.errors import Unverifiable
from replay.core.quantity import Quantity
from replay.core.text import plural

# A row is judged only if the chain's uncertainty there is under this share of the tolerance.
_MAX_UNCERTAINTY_SHARE = 0.4
_MIN_JUDGED_SHARE = 0.5
_NOTABLE_LAG_ROWS = 0.005
_TRUSTED_NOISE_MM = 0.1  # a fit this close is trusted for one more range beyond its joint ranges
_RANGE_MARGIN = 0.001  # radians or metres
_MOVING_TOOL_M = 0.02  # a tool that travels further than this is not idle
_NEVER_CHECKED = (
    "dynamics: the model was fitted to this robot's joints and poses, and nothing was simulated",
    "what a fit absorbs if every episode has it: a joint's sign or zero, the poses' frame or "
    "scale, the tool's offset, arms swapped in state and action alike",
    "actions early by any number of steps, or late by less than the servo's own lag",
)


def _describe_lags(episode: Episode[FittedSetup]) -> str:
    """Return a sentence on how far each state lags its command, or nothing if none follows."""
    lags = ", ".join(f"{name} by {plural(lag, 'step')}" for name, lag in episode.lags_steps.items())
    return f" The state follows the actions, and trails them: {lags}." if lags else ""


def _no_model_reason(episode: Episode[FittedSetup]) -> str:
    """Return why the episode cannot be verified, and what the user should supply."""
    setup = episode.setup
    unknown = ", ".join(s.quantity.of for s in episode.signals if s.quantity.kind == "values")
    if setup.copies and not episode.lags_steps and not any(q.is_pose for q in setup.copies):
        return no_evidence_reason(setup)
    unknown_note = f" Not understood: {unknown}." if unknown else ""
    return (
        f"{setup.why_no_model}{_describe_lags(episode)}{unknown_note} "
        "Supply the robot's URDF or MJCF with --env, or name its joints and poses in a convention "
        "file: replay inspect --write-config starts one."
    )


class KinematicReplayer(Replayer):
    """Compares the logged poses with those that the fitted chain gives the logged joints."""

    episode: Episode[FittedSetup]
    simulator: ServoSimulator
    log: ServoLog
    has_dynamics = False
    remark = "The model was fitted, and no dynamics were checked."

    def __init__(self, episode: Episode[FittedSetup]) -> None:
        setup = episode.setup
        if setup.why_no_model:
            raise Unverifiable(_no_model_reason(episode))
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
            f"{name} trails its commands by {plural(lag, 'step')}"
            for name, lag in episode.lags_steps.items()
        ]
        self.assumed = [*episode.assumed, *log.assumed, *lags]
        self.unchecked = [*_NEVER_CHECKED, *log.unchecked, *episode.unchecked]

        if any(quantity.kind == "joints" for quantity in setup.copies):
            self.remark += (
                " The actions copy the next state, so only joints and poses are compared."
            )
        layout, sampled = self.simulator.layout, log.by_joints.qpos.copy()
        for arm in self._arms:
            indices = layout.qpos_of(layout.joint_groups[arm])
            lag_rows = setup.environment.arms[arm].fit.pose_lag_s * setup.rate_hz
            sampled[:, indices] -= lag_rows * np.gradient(sampled[:, indices], axis=0)
            if abs(lag_rows) > _NOTABLE_LAG_ROWS:
                lag_ms = 1000 * lag_rows / setup.rate_hz
                self.assumed.append(f"{arm}'s poses were sampled {lag_ms:.2g} ms before its joints")
        log.by_joints, solved = Kinematics(layout, sampled, log.by_joints.qvel), sampled.copy()
        self._is_judged = {arm: self._rows_within_fit(arm, log.by_joints) for arm in self._arms}
        for arm, is_judged in self._is_judged.items():
            solved[:, layout.qpos_of(layout.joint_groups[arm])] = log.solved_joints(arm)
            if not is_judged.all():
                self.unchecked.append(f"some rows of {arm}: its joints leave the fitted range")
        log.states = Kinematics(layout, solved, log.by_joints.qvel)
        log.measurements = {
            channel: np.where(is_judged[:, None], log.measurements[channel], np.nan)
            for arm, is_judged in self._is_judged.items()
            for channel in pose_channels("eef", arm)
            if is_judged.any()
        }
        if not log.measurements:
            raise Unverifiable(
                "The joints are outside the fitted range. Supply the model with --env."
            )

    def _rows_within_fit(self, arm: str, states: Kinematics) -> Flags:
        """Return the rows on which the fit can be trusted to predict the arm's pose."""
        chain = self.episode.setup.chains.get(arm)
        joints_rad = states.value(Quantity(kind="joints", of=arm))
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
        return chain.uncertainty_m(inputs) < max_uncertainty_m

    def reset(self) -> None:
        self.simulator.reset(
            self.log.by_joints.qpos[0], self.log.reset_states.qvel[0], self.log.commands[0]
        )

    def open_loop(self) -> Trajectory:
        states = self.log.by_joints
        empty = Trajectory.starting_at(states.layout, self.simulator.data, self.log.rows - 1)
        return empty._replace(qpos=states.qpos, qvel=states.qvel)

    def check_inputs(self, open_loop: Kinematics) -> CheckInputs:
        setup, commanded = self.episode.setup, self.log.commanded_states(self.episode.actions)
        return CheckInputs(
            Noise(self.log.precision, has_same_dynamics=False),
            limitations=tuple(self._limitations()),
            commanded_poses=tuple(
                pose
                for arm in self._arms
                for pose in commanded_poses(
                    setup, arm, commanded, self._rows_within_fit(arm, commanded[0])
                )
            ),
            fit_noise_mm={arm: setup.environment.arms[arm].fit.noise_mm for arm in self._arms},
        )

    def _limitations(self) -> Iterator[Limitation]:
        episode = self.episode
        yield Limitation(
            Conclusion.UNEXPLAINED_DRIFT,
            "Joints and poses agree only roughly. Supply the model with --env, or a tolerance.",
        )
        commanded = {*episode.lags_steps, *(quantity.of for quantity in episode.setup.copies)}
        moving = [arm for arm in self._arms if not self.log.is_idle(arm)]
        is_commanded = (arm in commanded or f"{arm}_eef" in commanded for arm in moving)
        if not moving or not all(is_commanded):
            yield Limitation(
                Conclusion.PASS,
                "Only the state could be checked: the arms are not seen to follow any part of the "
                "actions. Name the parts that command them under [actions] in a convention file.",
            )
        for signal in episode.signals:
            arm = signal.quantity.of.removesuffix("_eef")
            is_left_out = signal.quantity.kind == "position" and arm not in self._arms
            if is_left_out and np.ptp(signal.values, axis=0).max() > _MOVING_TOOL_M:
                yield Limitation(
                    Conclusion.PASS,
                    f"The tool of {arm} moves, and its joints too little to fit. Supply the model.",
                )
        if any(self._is_judged[arm].mean() < _MIN_JUDGED_SHARE for arm in moving):
            reason = "Most rows are outside the fitted range. Supply the model with --env."
            yield Limitation(Conclusion.PASS, reason)

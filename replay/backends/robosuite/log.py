"""A robosuite log: stored states or observations, sampled as robosuite samples them."""

import numpy as np

from replay.backends.log import ChannelReader, Log, SignalReader
from replay.backends.physics.kinematics import Kinematics, can_evaluate
from replay.backends.robosuite.logged_states import logged_states, parked_objects
from replay.backends.robosuite.sampling import LAGS, SamplingLag, fit_lag, fit_staleness
from replay.backends.robosuite.setup import RobosuiteSetup
from replay.backends.robosuite.simulator import RobosuiteSimulator
from replay.core.arrays import BINARY_STEPS, Floats
from replay.core.channels import Channel
from replay.core.check_inputs import RedundantColumn
from replay.core.episode import FLOAT32_PRECISION, Episode, Signal
from replay.core.quantity import Quantity


class RobosuiteLog(Log):
    """The channels of a robosuite episode, from its stored states or else its observations."""

    def __init__(
        self,
        episode: Episode[RobosuiteSetup],
        simulator: RobosuiteSimulator,
        lag: SamplingLag | None = None,
    ) -> None:
        """Read the log. If no `lag` is given, it is fitted to the first rows."""
        super().__init__()
        layout = self._layout = simulator.layout
        self._physics_steps = simulator.physics_steps
        period_s = self._physics_steps * layout.model.opt.timestep
        self.has_whole_period = bool(np.isclose(period_s * episode.setup.rate_hz, 1, atol=1e-4))
        self._has_states = episode.states is not None
        self.reset_states, self.solved_arms = logged_states(episode, simulator)
        self.measured_arms = [arm.name for arm in layout.arms if arm.name not in self.solved_arms]
        self.has_speeds = bool(self.reset_states.has_qvel[layout.dofs_of(layout.arm_joints)].all())
        self.parked = parked_objects(layout, self.reset_states)
        self.objects = [item for item in layout.objects if item not in self.parked]
        if self.parked:
            names = ", ".join(item.name for item in self.parked)
            self.unchecked.append(f"{names}: parked outside the scene")

        self._signals: list[Signal] = []
        self._stale_signals: set[str] = set()
        for signal in episode.signals:
            if can_evaluate(layout, signal.quantity, signal.values.shape[1]):
                self._signals.append(signal)
            else:
                self.unchecked.append(f"{signal.name}: the model has nothing that matches it")

        precisions = (
            [episode.states_precision] if self._has_states else [s.precision for s in self._signals]
        )
        self.precision = max(*precisions, episode.actions_precision)
        if self.precision > FLOAT32_PRECISION:
            size_mm = 4000 * self.precision
            how = "in float16" if self.precision in BINARY_STEPS else "rounded"
            self.unchecked.append(f"faults of under {size_mm:.1g} mm a step: the log is {how}")

        self.states = Kinematics(layout, self.reset_states.qpos, self._velocities())
        lags = LAGS if self._has_states else LAGS[:2]
        # How early the states themselves are, if they were rebuilt from observations.
        self._states_lag = 0
        if (poses_lag := episode.setup.pose_lag_steps) is None:
            self._lag = lag or fit_lag(self.states, self._signals, lags)
        else:
            self._lag = LAGS[poses_lag]
            self._states_lag = self._lag.joints
        if self.solved_arms:
            self.assumed.append("the joints are solved from the tool's pose")
        if self._lag.poses:
            lag_ms = 1000 * layout.model.opt.timestep * self._lag.poses
            self.assumed.append(f"logged poses were sampled {lag_ms:g} ms before their row")
        if not self._has_states:
            self.assumed.append("the start is rebuilt from the first observation")
            for item in self.objects:
                dof = layout.model.jnt_dofadr[item.joint]
                self.reset_states.qpos_lag_s[dof : dof + 6] = (
                    self._lag.poses * layout.model.opt.timestep
                )

        self._add_state_channels()
        for signal in self._signals:
            self._add_signal(signal, episode.setup.release.composite)

    @property
    def loosely_sampled_columns(self) -> list[RedundantColumn]:
        """Return the redundant columns, loosened if robosuite sampled between actions."""
        if self.has_whole_period:
            return self.redundant_columns
        kept = (column for column in self.redundant_columns if column.kind != "joint_velocities")
        return [column.sampled_between_actions() for column in kept]

    def reader_of(self, signal: Signal) -> SignalReader | None:
        if not any(signal is own for own in self._signals):
            return None
        quantity = signal.quantity
        reader = ChannelReader(quantity, self._lag.of(quantity), signal.name in self._stale_signals)
        return lambda states, _: reader.read(states)

    def _velocities(self) -> Floats:
        """Return the logged velocities, and estimate the missing ones to undo the sampling lag."""
        layout, reset_states = self._layout, self.reset_states
        joints = np.array([*layout.arm_joints, *layout.articulations.values()])
        joints = joints[~reset_states.has_qvel[layout.dofs_of(joints)]]
        self._estimates_arms = bool(np.isin(joints, layout.arm_joints).any())
        self._estimates_any = bool(len(joints))
        period_s = self._physics_steps * layout.model.opt.timestep
        qvel = reset_states.qvel.copy()
        estimate = np.gradient(reset_states.qpos[:, layout.qpos_of(joints)], period_s, axis=0)
        qvel[1:, layout.dofs_of(joints)] = estimate[1:]
        return qvel

    def _add_state_channels(self) -> None:
        for arm in self._layout.arms:
            self._add_pose("eef", arm.name, f"{arm.name}_eef")
            if arm.name in self.measured_arms:
                self._add(Channel("joint_rad", arm.name), Quantity(kind="joints", of=arm.name))
            if len(arm.fingers):
                fingers = Quantity(kind="joints", of=f"{arm.name}_gripper")
                self._add(Channel("gripper_mm", arm.name), fingers, arm.finger_mm_per_unit / 1000)
        for item in self.objects:
            self._add_pose("object", item.name, item.name)
        for name, joint in self._layout.articulations.items():
            unit = "mm" if self._layout.is_slide(joint) else "deg"
            self._add(Channel(f"object_joint_{unit}", name), Quantity(kind="joints", of=name))

    def _add_pose(self, what: str, part: str, frame: str) -> None:
        self._add(Channel(f"{what}_position_mm", part), Quantity(kind="position", of=frame))
        self._add(Channel(f"{what}_rotation_deg", part), Quantity(kind="rotation", of=frame))

    def _add(self, channel: Channel, quantity: Quantity, scale: Floats | float = 1.0) -> None:
        """Add a channel from the stored states, or else from the column that logs it."""
        column = next((s.values for s in self._signals if s.quantity == quantity), None)
        if self._has_states or column is None:
            self._readers[channel] = ChannelReader(quantity, scale=scale)
            self.measurements[channel] = self._readers[channel].read(self.states)
        else:
            self._readers[channel] = ChannelReader(quantity, self._lag.of(quantity), scale=scale)
            self.measurements[channel] = scale * column

    def _add_copy(self, signal: Signal) -> None:
        """Hold a further copy of a pose against the column that the joints were solved from."""
        first = next(other for other in self._signals if other.quantity == signal.quantity)
        if first is not signal:
            precision = max(first.precision, signal.precision)
            self.redundant_columns.append(
                RedundantColumn(
                    signal.name, signal.quantity.kind, signal.values, first.values, precision
                )
            )

    def _add_signal(self, signal: Signal, may_be_stale: bool) -> None:
        """Add an observation as a redundant column and, if it is a relative pose, as a channel."""
        quantity, values = signal.quantity, signal.values.copy()
        lag = self._lag.of(quantity) - self._states_lag
        if quantity.of.removesuffix("_eef") in self.solved_arms:
            self._add_copy(signal)
            return
        if quantity.kind == "joint_velocities" and lag:
            self.unchecked.append(f"{signal.name}: sampled between two stored states")
            return
        is_stale, latest = False, None
        if quantity.in_frame and may_be_stale and not quantity.of.startswith("robot"):
            is_stale = fit_staleness(self.states.earlier(lag), signal)
            self._stale_signals |= {signal.name} if is_stale else set()
            values[0] = np.nan  # zeros, or left over from before the episode
            # After forced updates, the object's previous sample falls between two rows.
            latest = ChannelReader(quantity, lag).read(self.states)
        implied = ChannelReader(quantity, lag, is_stale=latest is not None).read(self.states)
        # An arm's speed changes little within a physics step, but an object's can on impact.
        is_robot = quantity.of.startswith("robot") and quantity.reference is None
        is_inexact = lag > 1 or (
            lag == 1 and (self._estimates_arms if is_robot else self._estimates_any)
        )
        slack_share = 0.0
        if is_inexact:
            slack_share = lag / self._physics_steps if is_robot else 1.0
        precision = max(self.precision, signal.precision)
        source = "the stored states" if self._has_states else "the other observations"
        self.redundant_columns.append(
            RedundantColumn(
                signal.name,
                quantity.kind,
                values,
                implied,
                precision,
                slack_share,
                latest,
                source,
                guessed_of=quantity.of if signal.is_guessed else None,
            )
        )
        is_new = not any(reader.quantity == quantity for reader in self._readers.values())
        if quantity.reference and is_new and not signal.is_guessed:
            unit = "mm" if quantity.kind == "position" else "deg"
            channel = Channel(f"derived_{quantity.kind}_{unit}", signal.name)
            self._readers[channel] = ChannelReader(quantity, lag, is_stale)
            self.measurements[channel] = values

"""The model in which a fitted replay is measured and drawn. It is empty if none was given."""

from collections.abc import Mapping
from functools import cache

import mujoco
import numpy as np

from replay.backends.fitted.setup import FittedSetup
from replay.backends.log import ChannelReader, Log
from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.layout import Layout
from replay.backends.physics.simulator import ResetStates, Trajectory
from replay.backends.servo.layout import ServoLayout
from replay.backends.servo.scene import build_scene
from replay.backends.servo.tools import Tool
from replay.core.arrays import Floats
from replay.core.channels import pose_channels
from replay.core.episode import Episode, Signal
from replay.core.errors import ReplayError
from replay.core.units import RAD_PER_PERCENT, RAD_PER_TICK


class _EmptyLayout(Layout):
    def __init__(self) -> None:
        super().__init__(
            mujoco.MjModel.from_xml_string('<mujoco><size memory="1K"/></mujoco>'), None
        )
        self.arms = []
        self._index(is_robot=np.ones(1, bool))


_empty_layout = cache(_EmptyLayout)


class Geometry:
    """Stands in for a simulator where a model has no dynamics."""

    name, physics_steps = "response", 1
    action_low = action_high = np.zeros(0)

    def __init__(self, layout: Layout) -> None:
        self.layout, self.data = layout, layout.scratch

    def play(self, actions: Floats, reset_states: ResetStates | None = None) -> Trajectory:
        raise ReplayError("This robot has only fitted servos, with no physics to step.")


class DrawnLog(Log):
    """The logged joints on the user's model, and the tool's poses that they give."""

    def __init__(self, episode: Episode[FittedSetup]) -> None:
        super().__init__()
        given, drawn = episode.setup.fit.given, episode.setup.drawn
        layout = (
            ServoLayout(build_scene(drawn).model, drawn) if given and drawn else _empty_layout()
        )
        self.layout, self.objects = layout, []
        self.precision = max(signal.precision for signal in episode.signals)
        joints = {
            s.quantity.of: s for s in reversed(episode.signals) if s.quantity.kind == "joints"
        }
        arms = given.arms.items() if given else ()
        self._signals = {own: joints[arm] for own, arm in arms if arm in joints}
        self.measured_arms, self._rows = list(self._signals), episode.rows
        self.states = self.states_at({})
        self.reset_states = ResetStates.none(layout.model)._replace(
            qpos=self.states.qpos, qvel=self.states.qvel
        )
        for arm in self._signals:
            parts = zip(pose_channels("eef", arm), Tool(f"{arm}_eef").quantities(), strict=True)
            self._readers |= {channel: ChannelReader(quantity) for channel, quantity in parts}
        self.measurements = dict(self.measure(self.states))

    def states_at(self, replayed_rad: Mapping[tuple[str, int], Floats]) -> Kinematics:
        """Return the logged states, with the joints replaced that are given by arm and index."""
        model = self.layout.model
        qpos = np.tile(model.qpos0, (self._rows, 1))
        for arm, signal in self._signals.items():
            for index, joint in enumerate(self.layout.joint_groups[arm]):
                values_rad = replayed_rad.get((signal.quantity.of, index), signal.values[:, index])
                qpos[:, model.jnt_qposadr[joint]] = _on_model(
                    values_rad, signal, index, model, joint
                )
        return Kinematics(self.layout, qpos, np.zeros((self._rows, model.nv)))


def _on_model(
    values_rad: Floats, signal: Signal, index: int, model: mujoco.MjModel, joint: int
) -> Floats:
    """Move the zero of a unit that has none of its own to the middle of the joint's travel."""
    origin = signal.origin_of(index)
    scale, (low_rad, high_rad) = origin.scale if origin else 1.0, model.jnt_range[joint]
    if np.isclose(scale, RAD_PER_TICK):
        return values_rad - np.pi
    if np.isclose(scale, RAD_PER_PERCENT) and low_rad < high_rad:
        return np.asarray(low_rad + (values_rad / scale + 100) / 200 * (high_rad - low_rad))
    return values_rad

"""An episode's log, bound to a model: the states to start from and the values to compare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from replay.backends.physics.kinematics import Kinematics, can_evaluate
from replay.backends.physics.layout import FreeObject
from replay.backends.physics.simulator import ResetStates
from replay.core.arrays import Floats
from replay.core.channels import Channel, Measurements
from replay.core.check_inputs import RedundantColumn
from replay.core.episode import Signal
from replay.core.poses import Poses
from replay.core.quantity import Quantity


@dataclass(frozen=True)
class ChannelReader:
    """Reads one channel from a trajectory, sampled in the same way as in the log."""

    quantity: Quantity
    lag: int = 0  # in physics steps
    is_stale: bool = False  # see `Kinematics.value`
    scale: Floats | float = 1.0

    def read(self, states: Kinematics) -> Floats:
        return self.scale * states.earlier(self.lag).value(self.quantity, self.is_stale)


# Gives a signal's values on some states, beside which are the targets that are in force on each.
SignalReader = Callable[[Kinematics, Floats], Floats]


class Log:
    """What an episode measured, by channel. Each backend has a subclass that fills it."""

    reset_states: ResetStates
    states: Kinematics  # as logged, or as close to that as the log allows
    objects: list[FreeObject]  # the free objects that take part in the task
    parked: Sequence[FreeObject] = ()  # those that tumble far outside the scene
    precision: float  # the relative precision of the stored numbers
    measured_arms: list[str]  # the arms whose joints were measured
    # the joint targets on each row, if the actions are joint targets
    commands: Floats | None = None

    def __init__(self) -> None:
        self._readers: dict[Channel, ChannelReader] = {}
        self.measurements: dict[Channel, Floats] = {}
        self.redundant_columns: list[RedundantColumn] = []
        self.assumed: list[str] = []
        self.unchecked: list[str] = []

    @property
    def rows(self) -> int:
        return len(self.reset_states.qpos)

    def tool_poses(self, arm: str, frame: str) -> Poses:
        """Return the logged world poses of a frame that is fixed to the arm's tool."""
        return self.states.poses(frame)

    def reader_of(self, signal: Signal) -> SignalReader | None:
        """Return how the recorder would have logged a signal, or None if that is not known."""
        if not can_evaluate(self.states.layout, signal.quantity, signal.values.shape[1]):
            return None
        return lambda states, _: states.value(signal.quantity)

    def measure(self, states: Kinematics) -> Measurements:
        """Read every logged channel from other states, such as those of a replay."""
        return {channel: reader.read(states) for channel, reader in self._readers.items()}

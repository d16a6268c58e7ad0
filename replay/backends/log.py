"""An episode's log, bound to a model: the states to start from and the values to compare."""

from dataclasses import dataclass

from replay.backends.physics.kinematics import Kinematics
from replay.backends.physics.layout import FreeObject
from replay.backends.physics.simulator import ResetStates
from replay.core.arrays import Floats
from replay.core.channels import Channel, Measurements
from replay.core.check_inputs import RedundantColumn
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


class Log:
    """What an episode measured, by channel. Each backend has a subclass that fills it."""

    reset_states: ResetStates
    states: Kinematics  # as logged, or as close to that as the log allows
    objects: list[FreeObject]  # the free objects that take part in the task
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

    def measure(self, states: Kinematics) -> Measurements:
        """Read every logged channel from other states, such as those of a replay."""
        return {channel: reader.read(states) for channel, reader in self._readers.items()}

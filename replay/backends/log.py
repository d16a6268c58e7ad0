"""An episode's log, tied to a model: what to start from, and what to compare with."""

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
    """How to read one channel off a trajectory, the way the log read it."""

    quantity: Quantity
    lag: int = 0
    is_stale: bool = False
    scale: Floats | float = 1.0

    def read(self, states: Kinematics) -> Floats:
        return self.scale * states.earlier(self.lag).value(self.quantity, self.is_stale)


class Log:
    reset_states: ResetStates
    states: Kinematics  # the logged ones, or the nearest that the log allows
    objects: list[FreeObject]  # those that take part
    precision: float  # relative, of the stored numbers
    measured_arms: list[str]  # whose joints were measured
    commands: Floats | None = None  # by row, the joint targets in force, if the actions are such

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
        return {channel: probe.read(states) for channel, probe in self._readers.items()}

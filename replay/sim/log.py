"""An episode's log, tied to a model: what to start from, and what to compare with."""

from dataclasses import dataclass

from replay.arrays import Floats
from replay.compare.channels import Channel, Measurements
from replay.compare.consistency import Duplicate
from replay.quantity import Quantity
from replay.sim.base import Anchors
from replay.sim.kinematics import Kinematics
from replay.sim.layout import FreeObject


@dataclass(frozen=True)
class Probe:
    """How to read one channel off a trajectory, the way the log read it."""

    quantity: Quantity
    lag: int = 0
    is_stale: bool = False
    scale: Floats | float = 1.0

    def read(self, states: Kinematics) -> Floats:
        return self.scale * states.earlier(self.lag).value(self.quantity, self.is_stale)


class Log:
    anchors: Anchors
    states: Kinematics  # the logged ones, or the nearest that the log allows
    objects: list[FreeObject]  # those that take part
    precision: float  # relative, of the stored numbers

    def __init__(self) -> None:
        self._probes: dict[Channel, Probe] = {}
        self.measurements: dict[Channel, Floats] = {}
        self.duplicates: list[Duplicate] = []
        self.assumed: list[str] = []
        self.unchecked: list[str] = []

    @property
    def rows(self) -> int:
        return len(self.anchors.qpos)

    def measure(self, states: Kinematics) -> Measurements:
        return {channel: probe.read(states) for channel, probe in self._probes.items()}

"""What was fitted of a robot that is not simulated."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from replay.backends.fitted.axes import EntryNames
from replay.backends.fitted.chain import Chain
from replay.backends.fitted.response_fit import ResponseFit
from replay.backends.servo.environment import ServoEnvironment
from replay.backends.servo.setup import ServoSetup
from replay.core.episode import Signal
from replay.core.quantity import Quantity


@dataclass(frozen=True)
class GivenRobot:
    """The user's model, as far as it was matched with the dataset's arms."""

    environment: ServoEnvironment
    arms: Mapping[str, str]  # the dataset's arm for each of the model's


@dataclass(frozen=True)
class DatasetFit:
    """All that is decided once for a dataset, apart from its convention."""

    response: ResponseFit = field(default_factory=ResponseFit)
    names: EntryNames = field(default_factory=dict)
    chains: Mapping[str, Chain] = field(default_factory=dict)  # by arm; a saved fit has none
    why_no_chain: str | None = None
    poses_disagree: bool = False  # with the joints, so that no chain explains them
    given: GivenRobot | None = None
    guessed_scales: tuple[str, ...] = ()  # the slices of rates whose unit was fitted


@dataclass(frozen=True)
class FittedSetup(ServoSetup):
    fit: DatasetFit = field(default_factory=DatasetFit)
    name_in_fit: str = ""  # the episode's
    converted_commands: Mapping[Quantity, Signal] | None = None  # with --source, the copy's own

    @property
    def backend_name(self) -> str:
        return "fitted"

    @property
    def environment_name(self) -> str | None:
        return (self.fit.given or self).environment.name

    @property
    def robot_name(self) -> str | None:
        return self.environment_name

    @property
    def drawn(self) -> ServoSetup | None:
        """Return the setup of the model that a video shows, or None if there is none."""
        if self.fit.given:
            return ServoSetup(self.fit.given.environment, self.rate_hz)
        return None if self.fit.why_no_chain else self

"""The setup of a recording whose robot was not known, and had to be fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from replay.backends.fitted.chain import Chain
from replay.backends.servo.setup import ServoSetup


@dataclass(frozen=True)
class FittedSetup(ServoSetup):
    chains: Mapping[str, Chain] = field(default_factory=dict)  # by arm; a saved fit has none
    why_no_model: str | None = None  # set if no chain could be fitted

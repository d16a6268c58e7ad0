"""How a dataset stores its actions, and what converting them to another form gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from replay.conventions.corrections import AddState
from replay.core.arrays import Floats
from replay.core.episode import Origin
from replay.core.quantity import Quantity
from replay.formats.base import MetadataUpdate

if TYPE_CHECKING:
    from replay.backends.following import Motion

ActionForm = Literal["absolute", "delta", "joints"]


class ActionPart(NamedTuple):
    """A stored number which, scaled and offset, is one of the simulator's action."""

    origin: Origin
    at: int  # its index in the simulator's action
    offset: float = 0.0
    counts_from: tuple[Quantity, int] | None = None  # the state that a delta is added to


class Target(NamedTuple):
    """The form that actions are converted to. Without a rate, theirs stays."""

    form: ActionForm
    rate_hz: float | None = None

    def other_rate_hz(self, own_hz: float) -> float | None:
        is_other = self.rate_hz and abs(self.rate_hz / own_hz - 1) > 1e-3
        return self.rate_hz if is_other else None


@dataclass(frozen=True)
class ConvertedActions:
    """An episode's actions in another form."""

    columns: dict[str, Floats]  # as they are stored, with a row for each step
    motion: "Motion | None" = None  # if the actions were solved for, and so move the robot anew
    # For deltas that a controller clips: the largest one, and how to state a range that holds it.
    largest: float = 1.0
    restate_within: Callable[[float], MetadataUpdate] | None = None
    # For joint deltas: `columns` holds the targets, and these add the state that is then taken off.
    added_states: tuple[AddState, ...] = ()
    absolute_origins: tuple[Origin, ...] = ()  # what held deltas, and now holds targets

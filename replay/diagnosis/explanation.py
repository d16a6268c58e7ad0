"""A fault, and an explanation: the faults that together may account for a mismatch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

from replay.conventions.corrections import AnyCorrection
from replay.conventions.presets import overlay
from replay.conventions.schema import Convention
from replay.core.arrays import Floats

ACTIONS = "Actions"
_REPEAT_SHARE = 0.3  # of its penalty, for a further fault of the same kind


class FittedNumbers(NamedTuple):
    """The estimated numbers of a fault, which can be rounded and refined."""

    values: Floats
    sizes: Floats  # what a large change of each would be
    remake: Callable[[Floats], "Fault"]


@dataclass(frozen=True, eq=False)
class Fault:
    """One thing that is wrong with a dataset, and the corrections that undo it.

    A report says "{subject} are {description}. The error falls when they are {fix}." If there is no
    subject, `description` is a whole sentence and `fix` is a whole clause.
    """

    kind: str
    subject: str  # ACTIONS, quoted column names with ", " between them, or empty
    description: str
    fix: str = ""
    corrections: tuple[AnyCorrection, ...] = ()
    # These come after the corrections of the subject's other faults, as deltas are scaled back
    # before the state is added to them.
    last_corrections: tuple[AnyCorrection, ...] = ()
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # convention tables
    penalty: float = 1.0  # the misfit that the fault has to remove to be worth naming
    remedy: str | None = None  # what the user should do, if data is lost and no convention can help
    fitted: FittedNumbers | None = None


@dataclass(frozen=True)
class Explanation:
    """Faults in the order in which they were found, and how well the result fits the log."""

    faults: tuple[Fault, ...] = ()
    misfit: float = 0.0  # the error that remains, in the same unit as the penalties
    is_loose: bool = False  # the values only resemble the implied ones, so a replay has to pass
    # Other ways to undo the same faults, which only a replay can tell apart.
    variants: Callable[["Explanation"], list["Explanation"]] | None = None

    @property
    def penalty(self) -> float:
        """Return the faults' penalties. A converter repeats one mistake in many columns."""
        largest: dict[str, float] = {}
        for fault in self.faults:
            largest[fault.kind] = max(largest.get(fault.kind, 0), fault.penalty)
        total = sum(fault.penalty for fault in self.faults)
        return (1 - _REPEAT_SHARE) * sum(largest.values()) + _REPEAT_SHARE * total

    @property
    def cost(self) -> float:
        return self.misfit + self.penalty

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(fault.kind for fault in self.faults))

    @property
    def claims(self) -> frozenset[tuple[str, str, str]]:
        return frozenset((fault.kind, fault.subject, fault.description) for fault in self.faults)

    @property
    def is_lossy(self) -> bool:
        return any(fault.remedy for fault in self.faults)

    def __add__(self, later: "Explanation") -> "Explanation":
        return Explanation(
            self.faults + later.faults,
            self.misfit + later.misfit,
            self.is_loose or later.is_loose,
            later.variants or self.variants,
        )

    def with_faults(self, *faults: Fault) -> "Explanation":
        return replace(self, faults=self.faults + faults)

    def without(self, *kinds: str) -> "Explanation":
        return replace(self, faults=tuple(f for f in self.faults if f.kind not in kinds))

    def replacing(self, old: Fault, new: Fault) -> "Explanation":
        return replace(self, faults=tuple(new if f is old else f for f in self.faults))

    def only_in(self, episodes: str | tuple[str, ...]) -> "Explanation":
        """Limit every correction to the given episodes."""

        def narrowed(corrections: tuple[AnyCorrection, ...]) -> tuple[AnyCorrection, ...]:
            return tuple(each.model_copy(update={"episodes": episodes}) for each in corrections)

        faults = [replace(fault, corrections=narrowed(fault.corrections)) for fault in self.flat()]
        return replace(self, faults=tuple(faults))

    def flat(self) -> list[Fault]:
        """Return faults without `last_corrections`, in the order in which they are undone."""
        flat: list[Fault] = []
        for _, group in groupby(self.faults, lambda fault: fault.subject == ACTIONS):
            faults = list(group)
            first = [f for f in faults if f.corrections or not f.last_corrections]
            last = [replace(f, corrections=f.last_corrections) for f in faults[::-1]]
            flat += [replace(f, last_corrections=()) for f in first]
            flat += [replace(f, last_corrections=()) for f in last if f.corrections]
        return flat

    def applied_to(self, convention: Convention) -> Convention:
        """Return the convention with the faults' settings and corrections added."""
        for fault in self.flat():
            changes = {"version": 1, **fault.settings, "corrections": fault.corrections}
            convention = overlay(convention, Convention.model_validate(changes))
        return convention


NO_FAULT = Explanation()

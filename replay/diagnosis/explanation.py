"""A fault, and an explanation: a set of faults that may account for a mismatch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

from replay.conventions.corrections import AnyCorrection, FromTool, Rescale
from replay.conventions.presets import overlay
from replay.conventions.schema import Convention

Kind = Literal[
    "time_shift",
    "control_rate",
    "dropped_steps",
    "absolute_vs_delta",
    "scale",
    "normalized",
    "units",
    "rotation_encoding",
    "quaternion_order",
    "frame",
    "axis_sign",
    "column_order",
    "gripper",
    "controller_gains",
    "start_state",
]
ACTIONS = "Actions"
_CAN_BE_SUBTLE: tuple[Kind, ...] = ("rotation_encoding", "frame", "normalized", "scale")
_KEPT_EXPLANATIONS = 6
_REPEAT_SHARE = 0.3  # of its penalty, for each further fault of the same kind


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a dataset, and the corrections that undo it.

    A report says "{subject} are {description}. The error falls when they are {fix}." If there is no
    subject, `description` is a whole sentence and `fix` is a whole clause.
    """

    kind: Kind
    subject: str  # ACTIONS, quoted column names with ", " between them, or empty
    description: str
    fix: str
    corrections: tuple[AnyCorrection, ...] = ()
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # convention tables
    penalty: float = 1.0  # the misfit that the fault has to remove to be worth naming
    is_certain: bool = True  # an uncertain fault is dropped if the replay passes without it
    is_fitted: bool = False  # its numbers were estimated, and not chosen from a list
    remedy: str | None = None  # what the user should do, if data is lost and no convention can help
    also_fits: tuple[Kind, ...] = ()  # other kinds that describe the same change

    @property
    def subjects(self) -> list[str]:
        return self.subject.split(", ")


@dataclass(frozen=True)
class Explanation:
    """Faults in the order in which they are undone, and how well the result fits the log."""

    faults: tuple[Fault, ...] = ()
    misfit: float = 0.0  # the error that remains, in the same unit as the penalties
    is_poor_fit: bool = False  # the remaining error is far above the noise of the source

    @property
    def cost(self) -> float:
        """Return the misfit plus the penalties of the faults.

        A converter repeats one mistake in many columns, so further faults of a kind cost little.
        """
        penalties: dict[Kind, dict[str, float]] = {}
        for fault in self.faults:
            by_description = penalties.setdefault(fault.kind, {})
            by_description[fault.description] = max(
                by_description.get(fault.description, 0), fault.penalty
            )
        largest, total = (
            sum(combine(by_description.values()) for by_description in penalties.values())
            for combine in (max, sum)
        )
        return self.misfit + largest + _REPEAT_SHARE * (total - largest) + 0.01 * len(self.faults)

    @property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(fault.kind for fault in self.faults))

    def __add__(self, later: "Explanation") -> "Explanation":
        is_poor_fit = self.is_poor_fit or later.is_poor_fit
        return Explanation(self.faults + later.faults, self.misfit + later.misfit, is_poor_fit)

    @property
    def uncertain_kinds(self) -> list[Kind]:
        """Return the kinds of which no fault is certain."""
        certain = {fault.kind for fault in self.faults if fault.is_certain}
        return [kind for kind in self.kinds if kind not in certain]

    @property
    def subtle_kinds(self) -> list[Kind]:
        """Return the kinds of action fault that can be as small as the bias of a fit."""
        others = {fault.kind for fault in self.faults if fault.subject != ACTIONS}
        return [kind for kind in _CAN_BE_SUBTLE if kind in self.kinds and kind not in others]

    def without_fitted_numbers(self) -> "Explanation":
        """Drop the faults with estimated numbers, since noise may have misled their fit.

        If the actions have such faults, only those are dropped.
        """
        fitted = [fault for fault in self.faults if fault.is_fitted]
        dropped = [fault for fault in fitted if fault.subject == ACTIONS] or fitted
        return replace(self, faults=tuple(fault for fault in self.faults if fault not in dropped))

    @property
    def claims(self) -> set[tuple[Kind, str]]:
        """Return the kind and the subject of each fault."""
        return {(fault.kind, fault.subject) for fault in self.faults}

    def without(self, *kinds: Kind) -> "Explanation":
        return replace(
            self, faults=tuple(fault for fault in self.faults if fault.kind not in kinds)
        )

    def without_losses(self) -> "Explanation":
        """Drop the faults that no convention can undo."""
        return replace(self, faults=tuple(fault for fault in self.faults if not fault.remedy))

    def as_uncertain(self) -> "Explanation":
        return replace(self, faults=tuple(replace(f, is_certain=False) for f in self.faults))

    def from_observed_tools(self) -> "Explanation":
        """Make the corrections use the observed tool pose, and not the one from the states.

        A converter may have used the observations, which trail the states.
        """

        def changed(correction: AnyCorrection) -> AnyCorrection:
            return (
                correction.model_copy(update={"observed": True})
                if isinstance(correction, FromTool)
                else correction
            )

        faults = (replace(f, corrections=tuple(map(changed, f.corrections))) for f in self.faults)
        return replace(self, faults=tuple(faults))

    def only_in(self, episodes: str | tuple[str, ...]) -> "Explanation":
        """Limit every correction to the given episodes."""

        def narrowed(fault: Fault) -> Fault:
            corrections = (c.model_copy(update={"episodes": episodes}) for c in fault.corrections)
            return replace(fault, corrections=tuple(corrections))

        return replace(self, faults=tuple(map(narrowed, self.faults)))

    def applied_to(self, convention: Convention) -> Convention:
        """Return the convention with the faults' settings and corrections added."""
        for fault in self.faults:
            changes = {"version": 1, **fault.settings, "corrections": fault.corrections}
            convention = overlay(convention, Convention.model_validate(changes))
        return convention


def rate_fault(rate_hz: float, declared_hz: float, clock: Rescale | None = None) -> Fault:
    """Return the fault of a misstated rate. `clock` corrects the timestamps of the states."""
    description = f"The recording runs at {rate_hz:.4g} Hz, and not at {declared_hz:.4g}"
    if clock is not None:
        description += " as the timestamps in its states say"
    settings = {"recorder": {"rate_hz": rate_hz}}
    return Fault(
        "control_rate", "", description, "at that rate", (clock,) if clock else (), settings
    )


def single(fault: Fault) -> Explanation:
    return Explanation((fault,))


def best(explanations: Iterable[Explanation], count: int = _KEPT_EXPLANATIONS) -> list[Explanation]:
    """Return the cheapest explanations, with only one of any that make the same changes."""
    kept: dict[object, Explanation] = {}
    for explanation in sorted(explanations, key=lambda option: option.cost):
        key = frozenset((fault.kind, fault.subject, fault.fix) for fault in explanation.faults)
        kept.setdefault(key, explanation)
    return list(kept.values())[:count]


def combined(independent: Iterable[list[Explanation]]) -> list[Explanation]:
    """Return the cheapest explanations that take one option from each list."""
    totals = [Explanation()]
    for options in independent:
        totals = best(total + option for total, option in product(totals, options))
    return totals

"""A fault, and a set of them that may explain a mismatch."""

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
_CAN_BE_SLIGHT: tuple[Kind, ...] = ("rotation_encoding", "frame", "normalized", "scale")
_KEPT = 6
_REPEAT_SHARE = 0.3  # of its penalty, for each further fault of the same kind


@dataclass(frozen=True)
class Fault:
    """It reads: "{subject} are {words}. The error falls when they are {cure}."

    Without a subject, `words` is a whole sentence and `cure` a whole clause.
    """

    kind: Kind
    subject: str  # ACTIONS, quoted column names with ", " between them, or empty
    words: str
    cure: str
    corrections: tuple[AnyCorrection, ...] = ()
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # convention tables
    price: float = 1.0  # the misfit that the fault has to remove to be worth naming
    is_certain: bool = True  # an uncertain fault is dropped if the replay passes without it
    is_fitted: bool = False  # its numbers were estimated, and not chosen from a list
    loss: str | None = None  # what the user should do, if data is lost and no convention can help
    also_fits: tuple[Kind, ...] = ()  # other kinds that describe the same change

    @property
    def subjects(self) -> list[str]:
        return self.subject.split(", ")


@dataclass(frozen=True)
class Explanation:
    faults: tuple[Fault, ...] = ()
    misfit: float = 0.0  # the error that remains, in the same unit as the penalties
    is_rough: bool = False  # the remaining error is far above the noise of the source

    @property
    def cost(self) -> float:
        """A converter makes one mistake in many columns, so a kind is paid for about once."""
        prices: dict[Kind, dict[str, float]] = {}
        for fault in self.faults:
            own = prices.setdefault(fault.kind, {})
            own[fault.words] = max(own.get(fault.words, 0), fault.price)
        dearest, every = (sum(how(own.values()) for own in prices.values()) for how in (max, sum))
        return self.misfit + dearest + _REPEAT_SHARE * (every - dearest) + 0.01 * len(self.faults)

    @property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(fault.kind for fault in self.faults))

    def __add__(self, later: "Explanation") -> "Explanation":
        is_rough = self.is_rough or later.is_rough
        return Explanation(self.faults + later.faults, self.misfit + later.misfit, is_rough)

    @property
    def doubted_kinds(self) -> list[Kind]:
        certain = {fault.kind for fault in self.faults if fault.is_certain}
        return [kind for kind in self.kinds if kind not in certain]

    @property
    def slight_kinds(self) -> list[Kind]:
        """Of the actions, that can be too small to tell from the bias of a fit."""
        others = {fault.kind for fault in self.faults if fault.subject != ACTIONS}
        return [kind for kind in _CAN_BE_SLIGHT if kind in self.kinds and kind not in others]

    def without_fitted_numbers(self) -> "Explanation":
        """Which noise may have led astray: those of the actions, where these have any."""
        fitted = [own for own in self.faults if own.is_fitted]
        doubted = [own for own in fitted if own.subject == ACTIONS] or fitted
        return replace(self, faults=tuple(own for own in self.faults if own not in doubted))

    @property
    def claims(self) -> set[tuple[Kind, str]]:
        return {(fault.kind, fault.subject) for fault in self.faults}

    def without(self, *kinds: Kind) -> "Explanation":
        return replace(self, faults=tuple(own for own in self.faults if own.kind not in kinds))

    def without_losses(self) -> "Explanation":
        return replace(self, faults=tuple(own for own in self.faults if not own.loss))

    def as_uncertain(self) -> "Explanation":
        return replace(self, faults=tuple(replace(f, is_certain=False) for f in self.faults))

    def from_observed_tools(self) -> "Explanation":
        """A converter may have taken the tool's pose from observations that trail the states."""

        def changed(own: AnyCorrection) -> AnyCorrection:
            return own.model_copy(update={"observed": True}) if isinstance(own, FromTool) else own

        faults = (replace(f, corrections=tuple(map(changed, f.corrections))) for f in self.faults)
        return replace(self, faults=tuple(faults))

    def only_in(self, episodes: str | tuple[str, ...]) -> "Explanation":
        def narrowed(fault: Fault) -> Fault:
            own = (c.model_copy(update={"episodes": episodes}) for c in fault.corrections)
            return replace(fault, corrections=tuple(own))

        return replace(self, faults=tuple(map(narrowed, self.faults)))

    def applied_to(self, convention: Convention) -> Convention:
        for fault in self.faults:
            changes = {"version": 1, **fault.settings, "corrections": fault.corrections}
            convention = overlay(convention, Convention.model_validate(changes))
        return convention


def rate_fault(rate_hz: float, declared_hz: float, clock: Rescale | None = None) -> Fault:
    words = f"The recording runs at {rate_hz:.4g} Hz, and not at {declared_hz:.4g}"
    if clock is not None:
        words += " as the timestamps in its states say"
    settings = {"recorder": {"rate_hz": rate_hz}}
    return Fault("control_rate", "", words, "at that rate", (clock,) if clock else (), settings)


def single(fault: Fault) -> Explanation:
    return Explanation((fault,))


def best(explanations: Iterable[Explanation], count: int = _KEPT) -> list[Explanation]:
    """The cheapest of each wording."""
    kept: dict[object, Explanation] = {}
    for explanation in sorted(explanations, key=lambda own: own.cost):
        wording = frozenset((fault.kind, fault.subject, fault.cure) for fault in explanation.faults)
        kept.setdefault(wording, explanation)
    return list(kept.values())[:count]


def combined(independent: Iterable[list[Explanation]]) -> list[Explanation]:
    """One of each list."""
    totals = [Explanation()]
    for options in independent:
        totals = best(total + option for total, option in product(totals, options))
    return totals

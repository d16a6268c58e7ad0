"""The outcomes of the image checks, and their summary as causes and notes."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from replay.report.model import Cause

Aspect = Literal["orientation", "colours", "timing"]
_CAUSE_KINDS = {"orientation": "image_flip", "colours": "image_channels", "timing": "image_lag"}


class NoFault(NamedTuple):
    """The check found no fault."""

    finding: str


class Unchecked(NamedTuple):
    """The check could not decide."""

    reason: str


class ImageFault(NamedTuple):
    """The check found a fault. The fields are the parts of its message."""

    claim: str  # completes the sentence "The frames of CAMERA are ..."
    figures: str  # the scores on the search window
    proof: str  # the scores on the confirmation window
    remedy: str
    origin: str = ""  # a sentence on the likely cause


Outcome = NoFault | Unchecked | ImageFault
Outcomes = dict[Aspect, Outcome]


@dataclass
class ImageCheck:
    """The result for an episode. Each aspect of each camera appears in exactly one list."""

    causes: list[Cause] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)


def nothing_checked(reason: str) -> Outcomes:
    unchecked = Unchecked(reason)
    return {"orientation": unchecked, "colours": unchecked, "timing": unchecked}


def summarise(by_camera: dict[str, Outcomes]) -> ImageCheck:
    """Merge cameras with the same fault into a cause, and aspects with one reason into a note."""
    check = ImageCheck()
    faults: dict[tuple[str, str], dict[str, ImageFault]] = {}
    for camera, outcomes in by_camera.items():
        aspects_by_reason: dict[str, list[str]] = {}
        for aspect, outcome in outcomes.items():
            if isinstance(outcome, ImageFault):
                faults.setdefault((_CAUSE_KINDS[aspect], outcome.claim), {})[camera] = outcome
            elif isinstance(outcome, NoFault):
                check.checked.append(f"{camera}'s {aspect}: {outcome.finding}")
            else:
                aspects_by_reason.setdefault(outcome.reason, []).append(aspect)
        for reason, aspects in aspects_by_reason.items():
            check.unchecked.append(f"{camera}'s {_join_with_and(aspects)}: {reason}")
    check.causes = [_cause(kind, shared) for (kind, _), shared in faults.items()]
    return check


def _cause(kind: str, faults: dict[str, ImageFault]) -> Cause:
    camera, first = next(iter(faults.items()))
    scored_camera = f" ({camera})" if len(faults) > 1 else ""
    cameras = _join_with_and(list(faults))
    message = f"The frames of {cameras} are {first.claim}. {first.figures}{scored_camera}."
    return Cause(
        kind=kind,
        message=f"{message} {first.origin}".strip(),
        proof=" ".join(f"{name}: {fault.proof}." for name, fault in faults.items()),
        remedy=first.remedy,
    )


def _join_with_and(names: list[str]) -> str:
    """Join the names as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

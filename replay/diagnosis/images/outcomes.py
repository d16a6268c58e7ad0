"""What was concluded of each camera, and the whole of it in words."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from replay.report.model import Cause

Aspect = Literal["orientation", "colours", "timing"]
_KINDS = {"orientation": "image_flip", "colours": "image_channels", "timing": "image_lag"}


class Sound(NamedTuple):
    finding: str


class Unchecked(NamedTuple):
    reason: str


class ImageFault(NamedTuple):
    claim: str  # goes on from "The frames of CAMERA are"
    figures: str  # of the search
    proof: str  # on other frames
    remedy: str
    origin: str = ""  # a sentence on how it probably came about


Outcome = Sound | Unchecked | ImageFault
Outcomes = dict[Aspect, Outcome]


@dataclass
class ImageCheck:
    """Each camera's orientation, colours and timing appear in exactly one of the three."""

    causes: list[Cause] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)


def nothing_checked(reason: str) -> Outcomes:
    unchecked = Unchecked(reason)
    return {"orientation": unchecked, "colours": unchecked, "timing": unchecked}


def summarise(by_camera: dict[str, Outcomes]) -> ImageCheck:
    """Cameras with the same fault share a cause, and aspects with the same reason a line."""
    check = ImageCheck()
    faults: dict[tuple[str, str], dict[str, ImageFault]] = {}
    for camera, outcomes in by_camera.items():
        doubts: dict[str, list[str]] = {}
        for aspect, outcome in outcomes.items():
            if isinstance(outcome, ImageFault):
                faults.setdefault((_KINDS[aspect], outcome.claim), {})[camera] = outcome
            elif isinstance(outcome, Sound):
                check.checked.append(f"{camera}'s {aspect}: {outcome.finding}")
            else:
                doubts.setdefault(outcome.reason, []).append(aspect)
        check.unchecked += [f"{camera}'s {_listed(own)}: {why}" for why, own in doubts.items()]
    check.causes = [_cause(kind, shared) for (kind, _), shared in faults.items()]
    return check


def _cause(kind: str, faults: dict[str, ImageFault]) -> Cause:
    camera, first = next(iter(faults.items()))
    whose = f" ({camera})" if len(faults) > 1 else ""
    message = f"The frames of {_listed(list(faults))} are {first.claim}. {first.figures}{whose}."
    return Cause(
        kind=kind,
        message=f"{message} {first.origin}".strip(),
        proof=" ".join(f"{name}: {fault.proof}." for name, fault in faults.items()),
        remedy=first.remedy,
    )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

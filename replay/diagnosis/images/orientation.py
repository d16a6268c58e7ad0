"""Whether frames are stored the right way round."""

from replay.diagnosis.images.alignment import best_shifted_score
from replay.diagnosis.images.flips import Flip
from replay.diagnosis.images.matching import MOTION, CameraMatch, Pairing
from replay.diagnosis.images.outcomes import ImageFault, Outcome, Sound, Unchecked
from replay.diagnosis.images.similarity import correlation

_WORDS = {
    Flip.VERTICAL: ("upside down", "frame[::-1]"),
    Flip.HORIZONTAL: ("mirrored left to right", "frame[:, ::-1]"),
    Flip.BOTH: ("turned by 180 degrees", "frame[::-1, ::-1]"),
}
_ORIGINS = {
    Flip.VERTICAL: "The likely origin is OpenGL's convention, which stores the bottom row first.",
    Flip.HORIZONTAL: "That happens when upside-down OpenGL frames are turned by 180 degrees "
    "instead of being flipped.",
}


def contrast(pairing: Pairing, flip: Flip) -> float:
    """Agreement on just what the flip would change: 1 as paired, -1 flipped, 0 if symmetric."""
    logged, drawn = pairing.logged, pairing.drawn
    return correlation(logged - flip.of(logged), drawn - flip.of(drawn))


def _other_camera(match: CameraMatch) -> str | None:
    """One whose upright frames would match as these do."""
    is_rough_guess = match.evidence is MOTION and match.takes[0].viewpoint.is_guess
    if is_rough_guess and match.flip is not Flip.VERTICAL:
        return "a camera that faces it"
    for pairing in match.pairings:
        if best_shifted_score(match.flip.of(pairing.logged), pairing.drawn) >= pairing.score:
            return "a camera beside it"
    return None


def judge_orientation(match: CameraMatch, upside_down_note: str) -> Outcome:
    pairings, measure = match.pairings, match.evidence.measure
    search, confirmation = match.takes
    through = f"through {search.viewpoint.name}"
    weakest = min(contrast(pairing, flip) for pairing in pairings for flip in _WORDS)
    if weakest < match.evidence.least_contrast:
        return Unchecked(f"the view {through} is too nearly symmetric to tell a flip")
    if match.flip is Flip.NONE:
        return Sound(f"upright; {through}, the {measure} is {pairings[1].score:.2f}")
    claim, mend = _WORDS[match.flip]
    if other := _other_camera(match):
        return Unchecked(f"{through} the frames seem {claim}, but so might those of {other}")
    rises = [
        f"the {measure} rises from {stored.score:.2f} to {mended.score:.2f}"
        for stored, mended in zip(match.paired(Flip.NONE), pairings, strict=True)
    ]
    return ImageFault(
        claim,
        figures=f"With that undone, {rises[0]}",
        proof=f"on {confirmation.stretch}, which the search did not use, {rises[1]}, {through}",
        remedy=f"Take {mend} of each frame. A policy trained on them as they are needs its live "
        "frames the same way round.",
        origin=f"{_ORIGINS[match.flip]} {upside_down_note}".strip()
        if match.flip in _ORIGINS
        else "",
    )

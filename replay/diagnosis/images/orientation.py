"""The check for frames that are stored upside down, mirrored or rotated by 180 degrees."""

from replay.diagnosis.images.alignment import best_shifted_score
from replay.diagnosis.images.flips import Flip
from replay.diagnosis.images.matching import MOTION, CameraMatch, Pairing
from replay.diagnosis.images.outcomes import ImageFault, NoFault, Outcome, Unchecked
from replay.diagnosis.images.similarity import correlation

# How each flip is described, and the expression that undoes it.
_DESCRIPTIONS = {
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
    """Correlate only what the flip would change in the paired images.

    The result is 1 if they agree as paired, -1 if they agree after the flip, and 0 if they are
    symmetric.
    """
    logged, rendered = pairing.logged, pairing.rendered
    return correlation(logged - flip.apply(logged), rendered - flip.apply(rendered))


def _confusable_camera(match: CameraMatch) -> str | None:
    """Describe a camera whose upright frames would match just as well, if there may be one."""
    is_rough_guess = match.measure is MOTION and match.views[0].viewpoint.is_guess
    if is_rough_guess and match.flip is not Flip.VERTICAL:
        return "a camera that faces it"
    for pairing in match.pairings:
        if best_shifted_score(match.flip.apply(pairing.logged), pairing.rendered) >= pairing.score:
            return "a camera beside it"
    return None


def judge_orientation(match: CameraMatch, upside_down_note: str) -> Outcome:
    """Decide whether the frames are flipped.

    `upside_down_note` is the backend's explanation of why its recorder often flips frames.
    """
    pairings, description = match.pairings, match.measure.description
    search, confirmation = match.views
    through = f"through {search.viewpoint.name}"
    weakest = min(contrast(pairing, flip) for pairing in pairings for flip in _DESCRIPTIONS)
    if weakest < match.measure.min_contrast:
        return Unchecked(f"the view {through} is too nearly symmetric to show a flip")
    if match.flip is Flip.NONE:
        return NoFault(f"upright; {through}, the {description} is {pairings[1].score:.2f}")
    claim, expression = _DESCRIPTIONS[match.flip]
    if other := _confusable_camera(match):
        return Unchecked(f"{through} the frames seem {claim}, but so might those of {other}")
    improvements = [
        f"the {description} rises from {stored.score:.2f} to {corrected.score:.2f}"
        for stored, corrected in zip(match.paired(Flip.NONE), pairings, strict=True)
    ]
    return ImageFault(
        claim,
        figures=f"With that undone, {improvements[0]}",
        proof=f"on {confirmation.window}, which the search did not use, "
        f"{improvements[1]}, {through}",
        remedy=f"Replace each frame with {expression}. A policy that was trained on the stored "
        "frames needs its live frames in the same orientation.",
        origin=f"{_ORIGINS[match.flip]} {upside_down_note}".strip()
        if match.flip in _ORIGINS
        else "",
    )

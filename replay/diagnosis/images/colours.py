"""Whether red and blue are in their places."""

from typing import NamedTuple

import numpy as np

from replay.core.arrays import Flags, Floats
from replay.diagnosis.images.matching import LOOKS, CameraMatch
from replay.diagnosis.images.outcomes import ImageFault, Outcome, Sound, Unchecked

_LEAST_TINT_LEVELS = 16.0  # of 255, between red and blue
_SAME_HUE_COSINE = np.cos(np.radians(25))
_FEWEST_PIXELS = 8
_LEAST_SHARE, _MOST_DISSENT = 0.6, 0.05
SWAPPED = "in BGR order, with red and blue swapped"
REMEDY = "Take frame[..., ::-1] of each frame."
ORIGIN = "The likely origin is OpenCV, which reads and writes BGR."


def is_tinted(colours: Floats) -> Flags:
    """Whether a swap of red and blue would show."""
    return np.abs(colours[..., 0] - colours[..., 2]) >= _LEAST_TINT_LEVELS


def has_hue_of(colours: Floats, others: Floats) -> Flags:
    one, other = (rgb - rgb.mean(axis=-1, keepdims=True) for rgb in (colours, others))
    lengths = np.linalg.norm(one, axis=-1) * np.linalg.norm(other, axis=-1)
    return np.sum(one * other, axis=-1) > _SAME_HUE_COSINE * lengths


class HueAgreement(NamedTuple):
    """Of the pixels that are tinted in both pictures, the shares whose hues agree."""

    pixels: int
    as_stored: float
    swapped: float

    def is_for(self, swap: bool) -> bool:
        own, other = (self.swapped, self.as_stored) if swap else (self.as_stored, self.swapped)
        return own >= _LEAST_SHARE and other <= _MOST_DISSENT

    def __str__(self) -> str:
        return (
            f"{self.swapped:.0%} of {self.pixels} coloured pixels have a re-render's hue, "
            f"against {self.as_stored:.0%} as stored"
        )


def _tally(logged: Floats, drawn: Floats) -> HueAgreement:
    both = is_tinted(logged) & is_tinted(drawn)
    if not both.any():
        return HueAgreement(0, 0, 0)
    stored, swapped = (has_hue_of(own[both], drawn[both]) for own in (logged, logged[..., ::-1]))
    return HueAgreement(int(both.sum()), stored.mean(), swapped.mean())


def judge_colours(match: CameraMatch) -> Outcome:
    if match.evidence is not LOOKS:
        return Unchecked("the model lacks the recorded scene's looks")
    tallies = [
        _tally(match.flip.of(t.stretch.pictures[pairing.offsets]), t.drawn(t.stretch.probes))
        for t, pairing in zip(match.takes, match.pairings, strict=True)
    ]
    if min(tally.pixels for tally in tallies) < _FEWEST_PIXELS:
        return Unchecked("too little is red or blue in both the frames and the model's view")
    if all(tally.is_for(swap=False) for tally in tallies):
        share, pixels = tallies[1].as_stored, tallies[1].pixels
        return Sound(f"in RGB order; {share:.0%} of {pixels} coloured pixels have the model's hue")
    if all(tally.is_for(swap=True) for tally in tallies):
        proof = f"on {match.takes[1].stretch}, which the search did not use, {tallies[1]}"
        return ImageFault(SWAPPED, f"Swapped back, {tallies[0]}", proof, REMEDY, ORIGIN)
    return Unchecked("the frames' hues are not the model's, in either order")

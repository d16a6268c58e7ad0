"""The check for swapped red and blue channels, by comparing hues with a render."""

from typing import NamedTuple

import numpy as np

from replay.core.arrays import Flags, Floats
from replay.diagnosis.images.matching import APPEARANCE, CameraMatch
from replay.diagnosis.images.outcomes import ImageFault, NoFault, Outcome, Unchecked

_MIN_TINT_LEVELS = 16.0  # the difference between red and blue, out of 255
_SAME_HUE_COSINE = np.cos(np.radians(25))
_MIN_PIXELS = 8
_MIN_AGREEMENT = 0.6  # the fraction of pixels that agree in the chosen order
_MAX_OTHER_AGREEMENT = 0.05  # and in the other order
SWAPPED = "in BGR order, with red and blue swapped"
REMEDY = "Replace each frame with frame[..., ::-1]."
ORIGIN = "The likely origin is OpenCV, which reads and writes BGR."


def is_tinted(colours: Floats) -> Flags:
    """Return which colours have enough red or blue to look different if the two are swapped."""
    return np.abs(colours[..., 0] - colours[..., 2]) >= _MIN_TINT_LEVELS


def has_hue_of(colours: Floats, others: Floats) -> Flags:
    """Return where the two arrays of colours have the same hue, whatever their brightness."""
    one, other = (rgb - rgb.mean(axis=-1, keepdims=True) for rgb in (colours, others))
    lengths = np.linalg.norm(one, axis=-1) * np.linalg.norm(other, axis=-1)
    return np.sum(one * other, axis=-1) > _SAME_HUE_COSINE * lengths


class HueAgreement(NamedTuple):
    """The fraction of pixels whose logged hue is the rendered one, in each channel order.

    Only the pixels that are tinted in both images are counted.
    """

    pixels: int
    as_stored: float
    swapped: float

    def supports(self, swap: bool) -> bool:
        """Return whether the hues clearly favour one order: swapped if `swap`, else as stored."""
        chosen, other = (self.swapped, self.as_stored) if swap else (self.as_stored, self.swapped)
        return chosen >= _MIN_AGREEMENT and other <= _MAX_OTHER_AGREEMENT

    def __str__(self) -> str:
        return (
            f"{self.swapped:.0%} of {self.pixels} coloured pixels have a re-render's hue, "
            f"against {self.as_stored:.0%} as stored"
        )


def _hue_agreement(logged: Floats, rendered: Floats) -> HueAgreement:
    both = is_tinted(logged) & is_tinted(rendered)
    if not both.any():
        return HueAgreement(0, 0, 0)
    stored, swapped = (has_hue_of(rgb[both], rendered[both]) for rgb in (logged, logged[..., ::-1]))
    return HueAgreement(int(both.sum()), stored.mean(), swapped.mean())


def judge_colours(match: CameraMatch) -> Outcome:
    """Decide whether the frames are in RGB or BGR order. Both frame windows must agree."""
    if match.measure is not APPEARANCE:
        return Unchecked("the model does not look like the recorded scene")
    agreements = [
        _hue_agreement(
            match.flip.apply(view.window.images[pairing.offsets]), view.render(view.window.probes)
        )
        for view, pairing in zip(match.views, match.pairings, strict=True)
    ]
    if min(agreement.pixels for agreement in agreements) < _MIN_PIXELS:
        return Unchecked("too little is red or blue in both the frames and the model's view")
    if all(agreement.supports(swap=False) for agreement in agreements):
        fraction, pixels = agreements[1].as_stored, agreements[1].pixels
        return NoFault(
            f"in RGB order; {fraction:.0%} of {pixels} coloured pixels have the model's hue"
        )
    if all(agreement.supports(swap=True) for agreement in agreements):
        proof = f"on {match.views[1].window}, which the search did not use, {agreements[1]}"
        return ImageFault(SWAPPED, f"Swapped back, {agreements[0]}", proof, REMEDY, ORIGIN)
    return Unchecked("the frames' hues are not the model's, in either order")

"""Finding the viewpoint and the flip under which drawings resemble the logged frames."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from replay.core.arrays import Floats, Ints
from replay.diagnosis.images import similarity
from replay.diagnosis.images.alignment import misalignment_px
from replay.diagnosis.images.flips import Flip
from replay.diagnosis.images.frame_windows import RenderedWindow

_ALIGNED_WITHIN_PX = 0.4


class Pairing(NamedTuple):
    """Drawings, each with the logged frame that is most like it, so that a lag does no harm."""

    score: float
    offsets: Ints  # of those frames in their stretch
    logged: Floats  # flipped back
    drawn: Floats


def _pair(logged: Floats, drawn: Floats, flip: Flip) -> Pairing:
    offsets = similarity.correlations(flip.of(drawn), logged).argmax(axis=1)
    nearest = flip.of(logged[offsets])
    return Pairing(similarity.correlation(nearest, drawn), offsets, nearest, drawn)


def _by_looks(take: RenderedWindow, flip: Flip, probes: Ints) -> Pairing:
    return _pair(take.stretch.shapes, similarity.shapes(similarity.grey(take.drawn(probes))), flip)


def _by_motion(take: RenderedWindow, flip: Flip, probes: Ints) -> Pairing:
    drawn = similarity.motion_marks(*take.before_and_after(probes))
    return _pair(take.stretch.motion_marks, drawn, flip)


class Similarity(NamedTuple):
    measure: str  # for messages
    pair: Callable[[RenderedWindow, Flip, Ints], Pairing]
    least_score: float
    least_contrast: float  # with each other flip
    glimpse: slice  # the probes that choose among viewpoints


LOOKS = Similarity("likeness to a re-render", _by_looks, 0.65, 0.4, slice(1, 2))
# For a model whose colours, objects or surroundings are not the recorded ones.
MOTION = Similarity(
    "overlap of their motion with the drawn arm's", _by_motion, 0.7, 0.5, slice(1, 3)
)


@dataclass(frozen=True)
class CameraMatch:
    evidence: Similarity
    flip: Flip
    takes: tuple[RenderedWindow, RenderedWindow]  # of the search, and of the confirmation

    def paired(self, flip: Flip) -> list[Pairing]:
        return [self.evidence.pair(take, flip, take.stretch.probes) for take in self.takes]

    @cached_property
    def pairings(self) -> list[Pairing]:
        return self.paired(self.flip)

    @property
    def is_fixed(self) -> bool:
        return all(take.is_fixed for take in self.takes)

    @property
    def is_exact(self) -> bool:
        """Whether a robot that stands elsewhere in a frame does so because of a lag."""
        return self.evidence is LOOKS and all(
            misalignment_px(p.logged, p.drawn) <= _ALIGNED_WITHIN_PX for p in self.pairings
        )


def find_match(candidates: list[tuple[RenderedWindow, RenderedWindow]]) -> CameraMatch | None:
    """The first stretch chooses, and both must bear the choice out."""
    # A camera that moves sees everything move, including all that the model lacks.
    fixed = [takes for takes in candidates if all(take.is_fixed for take in takes)]
    for evidence, among in ((LOOKS, candidates), (MOTION, fixed)):
        if among and (match := _match(evidence, among)):
            return match
    return None


def _match(
    evidence: Similarity, candidates: list[tuple[RenderedWindow, RenderedWindow]]
) -> CameraMatch | None:
    def scores(take: RenderedWindow, which: slice) -> list[float]:
        return [evidence.pair(take, flip, take.stretch.probes[which]).score for flip in Flip]

    takes = max(candidates, key=lambda takes: max(scores(takes[0], evidence.glimpse)))
    flip = list(Flip)[np.argmax(scores(takes[0], slice(None)))]
    match = CameraMatch(evidence, flip, takes)
    return match if all(p.score >= evidence.least_score for p in match.pairings) else None

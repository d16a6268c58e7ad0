"""The search for the viewpoint and the flip under which renders resemble the logged frames."""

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
    """Renders, each paired with the most similar logged frame, so that a lag does not matter."""

    score: float
    offsets: Ints  # of those frames from the window's first row
    logged: Floats  # with the flip undone
    rendered: Floats


def _pair(logged: Floats, rendered: Floats, flip: Flip) -> Pairing:
    offsets = similarity.correlations(flip.apply(rendered), logged).argmax(axis=1)
    nearest = flip.apply(logged[offsets])
    return Pairing(similarity.correlation(nearest, rendered), offsets, nearest, rendered)


def _pair_by_appearance(view: RenderedWindow, flip: Flip, probes: Ints) -> Pairing:
    return _pair(view.window.edges, similarity.edges(similarity.grey(view.render(probes))), flip)


def _pair_by_motion(view: RenderedWindow, flip: Flip, probes: Ints) -> Pairing:
    rendered = similarity.motion_maps(*view.before_and_after(probes))
    return _pair(view.window.motion_maps, rendered, flip)


class Similarity(NamedTuple):
    """A way to compare renders with logged frames, and its thresholds."""

    description: str  # for messages
    pair: Callable[[RenderedWindow, Flip, Ints], Pairing]
    min_score: float
    min_contrast: float  # against each other flip; see `orientation.contrast`
    ranking_probes: slice  # the few probes that are rendered to rank the viewpoints


APPEARANCE = Similarity("similarity to a re-render", _pair_by_appearance, 0.65, 0.4, slice(1, 2))
# Motion still matches if the model's colours, objects or surroundings are not the recorded ones.
MOTION = Similarity(
    "overlap of their motion with the rendered arm's", _pair_by_motion, 0.7, 0.5, slice(1, 3)
)


@dataclass(frozen=True)
class CameraMatch:
    """A viewpoint and a flip, with the similarity measure that found them."""

    measure: Similarity
    flip: Flip
    views: tuple[RenderedWindow, RenderedWindow]  # the search and confirmation windows

    def paired(self, flip: Flip) -> list[Pairing]:
        """Return each window's pairing under the assumption that the frames have this flip."""
        return [self.measure.pair(view, flip, view.window.probes) for view in self.views]

    @cached_property
    def pairings(self) -> list[Pairing]:
        return self.paired(self.flip)

    @property
    def is_fixed(self) -> bool:
        return all(view.is_fixed for view in self.views)

    @property
    def is_exact(self) -> bool:
        """Return whether the renders line up so well that a displaced robot must mean a lag."""
        return self.measure is APPEARANCE and all(
            misalignment_px(p.logged, p.rendered) <= _ALIGNED_WITHIN_PX for p in self.pairings
        )


def find_match(candidates: list[tuple[RenderedWindow, RenderedWindow]]) -> CameraMatch | None:
    """Return the best viewpoint and flip on the search window, if both windows confirm them."""
    # Motion needs a fixed camera: a moving one sees everything move, even what the model lacks.
    fixed = [views for views in candidates if all(view.is_fixed for view in views)]
    for measure, eligible in ((APPEARANCE, candidates), (MOTION, fixed)):
        if eligible and (match := _match(measure, eligible)):
            return match
    return None


def _match(
    measure: Similarity, candidates: list[tuple[RenderedWindow, RenderedWindow]]
) -> CameraMatch | None:
    def scores(view: RenderedWindow, probes: slice) -> list[float]:
        return [measure.pair(view, flip, view.window.probes[probes]).score for flip in Flip]

    views = max(candidates, key=lambda views: max(scores(views[0], measure.ranking_probes)))
    flip = list(Flip)[np.argmax(scores(views[0], slice(None)))]
    match = CameraMatch(measure, flip, views)
    return match if all(p.score >= measure.min_score for p in match.pairings) else None

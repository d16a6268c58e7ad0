"""Windows of consecutive logged frames, and renders of the same rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from replay.core.arrays import Floats, Ints
from replay.diagnosis.images import similarity
from replay.diagnosis.images.frames import Frames
from replay.diagnosis.images.motion import fastest_rows
from replay.diagnosis.images.renderer import CameraRenderer
from replay.diagnosis.images.viewpoints import Viewpoint

_PROBE_COUNT = 4
_GAP_S = 0.1  # between the two images that show a motion


class FrameWindow:
    """The logged frames of consecutive rows.

    Only a few rows are rendered: the `probes`, which are offsets from the window's first row, and
    the row `gap_rows` after each, which shows the motion.
    """

    def __init__(self, frames: Frames, rows: range, speeds: Floats, rate_hz: float) -> None:
        self.rows, self.size = rows, frames.size
        self.images = frames.read(rows)
        self.greys = similarity.grey(self.images)
        self.gap_rows = int(np.clip(round(_GAP_S * rate_hz), 1, max(len(rows) // 5, 1)))
        inner = rows[1 : -self.gap_rows - 1]  # so that every probe can test a lag of one row
        # In a short window nearly every row would be rendered anyway, so all are probes.
        count = len(inner) if len(rows) <= 3 * _PROBE_COUNT else _PROBE_COUNT
        self.probes: Ints = np.array(fastest_rows(speeds, inner, count)) - rows.start

    def __str__(self) -> str:
        return f"rows {self.rows[0]} to {self.rows[-1]}"

    @cached_property
    def edges(self) -> Floats:
        return similarity.edges(self.greys)

    @cached_property
    def motion_maps(self) -> Floats:
        return similarity.motion_maps(self.greys[: -self.gap_rows], self.greys[self.gap_rows :])


@dataclass(frozen=True, eq=False)
class RenderedWindow:
    """A frame window as seen from one viewpoint. Rendering is slow, so it happens on demand."""

    window: FrameWindow
    viewpoint: Viewpoint
    renderer: CameraRenderer
    _cache: dict[int, Floats] = field(default_factory=dict)

    def render(self, offsets: Ints) -> Floats:
        """Return the renders of the rows at these offsets from the window's first row."""
        window = self.window
        for offset in set(offsets) - self._cache.keys():
            self._cache[offset] = self.renderer.render(
                self.viewpoint, window.rows[offset], window.size
            )
        return np.array([self._cache[offset] for offset in offsets])

    def before_and_after(self, probes: Ints) -> tuple[Floats, Floats]:
        """Return grey renders of the probes, and of the rows `gap_rows` after them."""
        before, after = self.render(probes), self.render(probes + self.window.gap_rows)
        return similarity.grey(before), similarity.grey(after)

    @cached_property
    def is_fixed(self) -> bool:
        """Return whether the camera stays still throughout the window."""
        return self.renderer.is_fixed(self.viewpoint, list(self.window.rows[::4]))

"""A stretch of logged frames, beside drawings of a few of its rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from replay.core.arrays import Floats, Ints
from replay.diagnosis.images import similarity
from replay.diagnosis.images.frames import Frames
from replay.diagnosis.images.motion import fastest_rows
from replay.diagnosis.images.renderer import CameraRenderer
from replay.diagnosis.images.viewpoints import Viewpoint

_PROBES = 4
_GAP_S = 0.1


class FrameWindow:
    """Logged frames in a row. A probe is a row that is drawn, with the one `gap_rows` later."""

    def __init__(self, frames: Frames, rows: range, speeds: Floats, rate_hz: float) -> None:
        self.rows, self.size = rows, frames.size
        self.pictures = frames.of(rows)
        self.greys = similarity.grey(self.pictures)
        self.gap_rows = int(np.clip(round(_GAP_S * rate_hz), 1, max(len(rows) // 5, 1)))
        inner = rows[1 : -self.gap_rows - 1]  # so that lags of one row are judged on all probes
        # Where the probes would touch nearly every row anyway, all are probes.
        count = len(inner) if len(rows) <= 3 * _PROBES else _PROBES
        self.probes: Ints = np.array(fastest_rows(speeds, inner, count)) - rows.start

    def __str__(self) -> str:
        return f"rows {self.rows[0]} to {self.rows[-1]}"

    @cached_property
    def shapes(self) -> Floats:
        return similarity.shapes(self.greys)

    @cached_property
    def motion_marks(self) -> Floats:
        return similarity.motion_marks(self.greys[: -self.gap_rows], self.greys[self.gap_rows :])


@dataclass(frozen=True, eq=False)
class RenderedWindow:
    """Drawing is the dear part, so each row is drawn when it is first needed."""

    stretch: FrameWindow
    viewpoint: Viewpoint
    studio: CameraRenderer
    _drawn: dict[int, Floats] = field(default_factory=dict)

    def drawn(self, offsets: Ints) -> Floats:
        """The rows that far into the stretch."""
        stretch = self.stretch
        for offset in set(offsets) - self._drawn.keys():
            self._drawn[offset] = self.studio.draw(
                self.viewpoint, stretch.rows[offset], stretch.size
            )
        return np.array([self._drawn[offset] for offset in offsets])

    def before_and_after(self, probes: Ints) -> tuple[Floats, Floats]:
        before, after = self.drawn(probes), self.drawn(probes + self.stretch.gap_rows)
        return similarity.grey(before), similarity.grey(after)

    @cached_property
    def is_fixed(self) -> bool:
        return self.studio.is_fixed(self.viewpoint, list(self.stretch.rows[::4]))

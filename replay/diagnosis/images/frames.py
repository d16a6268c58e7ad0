"""Reading a camera's logged frames as small RGB images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image as PillowImage

from replay.core.arrays import Floats, Image
from replay.core.episode import Episode
from replay.core.errors import NotDownloaded, Unreadable

LONGEST_SIDE_PX = 112
_SHORTEST_SIDE_PX = 16


class UnusableFrames(Exception):
    """The frames cannot be checked. The message says why."""


def downscale(image: Image, size: tuple[int, int]) -> Floats:
    small = PillowImage.fromarray(image).resize(size, PillowImage.Resampling.BOX)
    return np.asarray(small, np.float64)


class Frames:
    """A cache of one camera's downscaled frames. Videos decode fastest in order of rising row."""

    def __init__(self, episode: Episode[Any], camera: str, first_row: int) -> None:
        self._episode, self.camera = episode, camera
        first = self._decode(first_row)
        height, width = first.shape[:2]
        scale = min(LONGEST_SIDE_PX / max(width, height), 1)
        self.stored_size = width, height
        width, height = (max(round(scale * side), _SHORTEST_SIDE_PX) for side in (width, height))
        self.size = width, height
        self._cache = {first_row: downscale(first, self.size)}

    def read(self, rows: range) -> Floats:
        """Return the frames as (rows, height, width, 3), with values from 0 to 255."""
        for row in rows:
            if row not in self._cache:
                self._cache[row] = downscale(self._decode(row), self.size)
        return np.array([self._cache[row] for row in rows])

    def _decode(self, row: int) -> Image:
        try:
            stored = self._episode.image(self.camera, row)
        except Unreadable as error:
            raise UnusableFrames(str(error).rstrip(".")) from error
        except NotDownloaded:
            raise
        except Exception as error:  # each decoder raises different exceptions
            raise UnusableFrames(f"frame {row} cannot be decoded ({error})") from error
        return _as_rgb(stored)


def _as_rgb(stored: NDArray[Any]) -> Image:
    """Convert a frame, with its channels first or last, to (height, width, 3) in uint8."""
    frame = stored
    if frame.ndim == 3 and frame.shape[0] in (3, 4):
        frame = np.moveaxis(frame, 0, -1)
    is_colour = frame.ndim == 3 and frame.shape[2] in (3, 4) and frame.dtype.kind in "uif"
    if not is_colour or min(frame.shape[:2]) < _SHORTEST_SIDE_PX:
        raise UnusableFrames(f"arrays of shape {stored.shape} are not colour images")
    if frame.dtype != np.uint8:
        if not 0 <= frame.min() <= frame.max() <= 255:
            raise UnusableFrames("its values are neither from 0 to 1 nor from 0 to 255")
        is_normalised = frame.dtype.kind == "f" and frame.max() <= 1
        frame = np.round(frame * (255 if is_normalised else 1)).astype(np.uint8)
    return np.ascontiguousarray(frame[..., :3])

"""A camera's logged frames, small and in one form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image as PillowImage

from replay.core.arrays import Floats, Image
from replay.core.episode import Episode
from replay.core.errors import Unreadable

LONGEST_SIDE_PX = 112
_SHORTEST_SIDE_PX = 16


class Unusable(Exception):
    """These frames cannot be judged. The message says why."""


def shrunk(image: Image, size: tuple[int, int]) -> Floats:
    small = PillowImage.fromarray(image).resize(size, PillowImage.Resampling.BOX)
    return np.asarray(small, np.float64)


class Frames:
    """Each is read once. Ask for rows in rising order, which a video serves fastest."""

    def __init__(self, episode: Episode[Any], camera: str, first_row: int) -> None:
        self._episode, self.camera = episode, camera
        first = self._read(first_row)
        height, width = first.shape[:2]
        scale = min(LONGEST_SIDE_PX / max(width, height), 1)
        self.stored_size = width, height
        width, height = (max(round(scale * side), _SHORTEST_SIDE_PX) for side in (width, height))
        self.size = width, height
        self._small = {first_row: shrunk(first, self.size)}

    def of(self, rows: range) -> Floats:
        """(rows, height, width, 3), from 0 to 255."""
        for row in rows:
            if row not in self._small:
                self._small[row] = shrunk(self._read(row), self.size)
        return np.array([self._small[row] for row in rows])

    def _read(self, row: int) -> Image:
        try:
            stored = self._episode.image(self.camera, row)
        except Unreadable as error:
            raise Unusable(str(error).rstrip(".")) from error
        except Exception as error:  # each decoder has its own
            raise Unusable(f"frame {row} cannot be decoded ({error})") from error
        return _as_rgb(stored)


def _as_rgb(stored: NDArray[Any]) -> Image:
    frame = stored
    if frame.ndim == 3 and frame.shape[0] in (3, 4):
        frame = np.moveaxis(frame, 0, -1)
    is_colour = frame.ndim == 3 and frame.shape[2] in (3, 4) and frame.dtype.kind in "uif"
    if not is_colour or min(frame.shape[:2]) < _SHORTEST_SIDE_PX:
        raise Unusable(f"arrays of shape {stored.shape} are not colour pictures")
    if frame.dtype != np.uint8:
        if not 0 <= frame.min() <= frame.max() <= 255:
            raise Unusable("its values are neither from 0 to 1 nor from 0 to 255")
        is_share = frame.dtype.kind == "f" and frame.max() <= 1
        frame = np.round(frame * (255 if is_share else 1)).astype(np.uint8)
    return np.ascontiguousarray(frame[..., :3])

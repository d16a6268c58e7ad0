"""A logged camera, with both tools drawn onto it where its calibration is logged too."""

import numpy as np
from PIL import Image as PillowImage
from PIL import ImageOps

from replay.core.arrays import Floats, Image
from replay.core.episode import Episode
from replay.core.errors import Unreadable
from replay.video import style
from replay.video.tracks import Track, draw_tracks
from replay.video.view import Size

_ON_THE_ARM = ("wrist", "hand", "left", "right")


def overview_camera(episode: Episode) -> str | None:
    """The one that is likeliest to show the whole scene."""

    def rank(camera: str) -> tuple[bool, bool]:
        is_on_arm = any(word in camera.lower() for word in _ON_THE_ARM)
        return is_on_arm, camera not in episode.calibrations

    return min(episode.cameras, key=rank, default=None)


class CameraPanel:
    def __init__(self, episode: Episode, camera: str, tracks: list[Track], size: Size) -> None:
        self._episode, self._camera, self._tracks, self._size = episode, camera, tracks, size
        self._label = f"logged camera: {style.shortened(camera, 14, size[0] - 130, keep_end=True)}"

    def draw(self, trail: slice) -> Image:
        """The last of those rows."""
        image, row = style.blank(*self._size), trail.stop - 1
        try:
            frame = PillowImage.fromarray(self._episode.image(self._camera, row)).convert("RGB")
        except (Unreadable, IndexError, TypeError, ValueError):  # it must not cost the video
            x, y = np.divide(self._size, 2)
            style.write(image, "this frame cannot be read", x, y, 15, style.QUIET_RGB, 0.5)
        else:
            fitted = np.array(ImageOps.contain(frame, self._size, PillowImage.Resampling.BICUBIC))
            height, width = fitted.shape[:2]
            self._draw_tools(fitted, trail, np.divide((width, height), frame.size))
            left, top = (self._size[0] - width) // 2, (self._size[1] - height) // 2
            image[top : top + height, left : left + width] = fitted
        style.badge(image, self._label, 0, 10, 14)
        return image

    def _draw_tools(self, image: Image, trail: slice, scale: Floats) -> None:
        if pinhole := self._episode.calibrations.get(self._camera):
            row = trail.stop - 1
            draw_tracks(image, self._tracks, trail, lambda m: scale * pinhole.project_px(m, row))

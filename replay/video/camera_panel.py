"""The panel that shows a logged camera, with the tools' trails if its calibration is logged."""

import numpy as np
from PIL import Image as PillowImage
from PIL import ImageOps

from replay.core.arrays import Floats, Image
from replay.core.episode import Episode
from replay.core.errors import Unreadable
from replay.video import style
from replay.video.tracks import Track, draw_tracks
from replay.video.view import Size

WITHOUT_OBJECTS = "The objects are not logged, so the replay has none."
_WRIST_CAMERA_WORDS = ("wrist", "hand", "left", "right")


def overview_camera(episode: Episode) -> str | None:
    """Return the logged camera that is most likely to show the whole scene."""

    def rank(camera: str) -> tuple[bool, bool]:
        is_on_arm = any(word in camera.lower() for word in _WRIST_CAMERA_WORDS)
        return is_on_arm, camera not in episode.calibrations

    return min(episode.cameras, key=rank, default=None)


class CameraPanel:
    def __init__(self, episode: Episode, camera: str, tracks: list[Track], size: Size) -> None:
        self._episode, self._camera, self._tracks, self._size = episode, camera, tracks, size
        self._label = f"logged camera: {style.shortened(camera, 14, size[0] - 130, keep_end=True)}"

    def draw(self, trail: slice) -> Image:
        """Return the frame of the last row in `trail`, with the tools' paths over those rows."""
        image, row = style.blank(*self._size), trail.stop - 1
        try:
            frame = PillowImage.fromarray(self._episode.image(self._camera, row)).convert("RGB")
        except (Unreadable, IndexError, TypeError, ValueError):  # the video goes on without it
            x, y = np.divide(self._size, 2)
            style.draw_text(image, "this frame cannot be read", x, y, 15, style.MUTED_RGB, 0.5)
        else:
            fitted = np.array(ImageOps.contain(frame, self._size, PillowImage.Resampling.BICUBIC))
            height, width = fitted.shape[:2]
            self._draw_tools(fitted, trail, np.divide((width, height), frame.size))
            left, top = (self._size[0] - width) // 2, (self._size[1] - height) // 2
            image[top : top + height, left : left + width] = fitted
        style.draw_badge(image, self._label, 0, 10, 14)
        return image

    def _draw_tools(self, image: Image, trail: slice, scale: Floats) -> None:
        if pinhole := self._episode.calibrations.get(self._camera):
            row = trail.stop - 1
            draw_tracks(image, self._tracks, trail, lambda m: scale * pinhole.project_px(m, row))

"""Frames that are stored encoded: one to a row, or in a video."""

import atexit
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from replay.core.arrays import Image
from replay.core.errors import Unreadable
from replay.core.files import explain_unopened
from replay.core.limits import Limit

_MAGIC = (b"\xff\xd8\xff", b"\x89PNG")
_JPEG_END = b"\xff\xd9"
_TRUE_COLOUR_COMMENT = b"XPL-RGB1"
_MOST_STREAMS, _MOST_SKIPPED_FRAMES, _BEAT_WITHIN = 4, 30, 0.1


def is_encoded(stored: bytes) -> bool:
    return stored.startswith(_MAGIC)


@contextmanager
def opened_image(stored: bytes, origin: str) -> Iterator[Any]:
    """A Pillow image, of which only the header has been read."""
    from PIL import Image as PillowImage

    try:
        with warnings.catch_warnings():  # our own limit is the lower one
            warnings.simplefilter("ignore", PillowImage.DecompressionBombWarning)
            image = PillowImage.open(BytesIO(stored), formats=("JPEG", "PNG"))
        with image:
            Limit.PIXELS.check(image.width * image.height, origin)
            if image.format == "JPEG" and stored.endswith(b"\0") and _JPEG_END not in stored:
                raise OSError("cut short, and its padding would be decoded as the rest")
            yield image
    except PillowImage.DecompressionBombError:
        Limit.PIXELS.check(float("inf"), origin)
    except (OSError, SyntaxError, ValueError) as error:
        raise Unreadable(f"{origin} is not a whole JPEG or PNG image.") from error


def decode_frame(stored: bytes, origin: str, is_from_opencv: bool = True) -> Image:
    """In true colour.

    RoboTwin and ACT hand RGB to OpenCV's encoder, which takes it for BGR. RoboTwin's newer JPEGs
    are correct, and say so in a comment.
    """
    with opened_image(stored, origin) as image:
        rgb = np.asarray(image.convert("RGB"))
        is_swapped = image.format == "JPEG" and image.info.get("comment") != _TRUE_COLOUR_COMMENT
    return np.array(rgb[..., ::-1] if is_swapped and is_from_opencv else rgb)


class _Stream:
    """An ffmpeg that decodes a video from some time on. It ends when this is dropped."""

    def __init__(self, file: Path, start_s: float) -> None:
        from imageio_ffmpeg import read_frames

        # With its format named, a playlist that poses as a video cannot make ffmpeg open others.
        before = ["-f", "mov", "-ss", f"{max(start_s, 0):.6f}"]
        before += ["-max_pixels", str(Limit.PIXELS.most)]
        after = ["-vf", "settb=1,setpts=N", "-r", "1"]  # so no release repeats or drops a frame
        self._frames = read_frames(str(file.absolute()), input_params=before, output_params=after)
        stated = next(self._frames)
        self._shape, self._rate_hz = (*stated["size"][::-1], 3), stated["fps"]
        self._start_s, self._index, self._frame = start_s, 0, next(self._frames)

    def advance_to(self, time_s: float) -> bool:
        """False if it takes a seek: the time is behind, far ahead or off the stream's beat."""
        beats = (time_s - self._start_s) * self._rate_hz
        ahead, is_on_beat = round(beats) - self._index, abs(beats - round(beats)) < _BEAT_WITHIN
        if not (self._rate_hz and is_on_beat and 0 <= ahead <= _MOST_SKIPPED_FRAMES):
            return False
        for _ in range(ahead):
            self._index, self._frame = self._index + 1, next(self._frames)
        return True

    def frame(self) -> Image:
        return np.frombuffer(self._frame, np.uint8).reshape(self._shape).copy()


# By file and version, the last used last. Starting ffmpeg costs more than many frames.
_streams: dict[tuple[Path, int, int], _Stream] = {}
_streams_lock = Lock()


@atexit.register
def _drop_streams(keep: int = 0) -> None:
    while len(_streams) > keep:
        del _streams[next(iter(_streams))]


def read_video_frame(file: Path, time_s: float) -> Image:
    """The first at or after that time. Frames that are read in order share one decoder."""
    try:
        status = file.stat()
        key = (file.absolute(), status.st_mtime_ns, status.st_size)
        with _streams_lock:
            stream = _streams.pop(key, None)
            if stream is None or not stream.advance_to(time_s):
                stream = _Stream(file, time_s)
            _streams[key] = stream
            _drop_streams(keep=_MOST_STREAMS)
            return stream.frame()
    except (OSError, RuntimeError, StopIteration, ValueError, OverflowError) as error:
        lacking = f"{file} has no frame at {time_s:.2f} s that can be decoded."
        raise Unreadable(explain_unopened(file) or lacking) from error

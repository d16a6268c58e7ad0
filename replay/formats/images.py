"""Decoding frames that are stored as one JPEG or PNG per row, or in a video."""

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

_JPEG_AND_PNG_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")
_JPEG_END = b"\xff\xd9"
_TRUE_COLOUR_COMMENT = b"XPL-RGB1"
_MAX_STREAMS = 4
_MAX_SKIPPED_FRAMES = 30
_TIME_TOLERANCE_FRAMES = 0.1


def is_encoded(stored: bytes) -> bool:
    return stored.startswith(_JPEG_AND_PNG_SIGNATURES)


@contextmanager
def opened_image(stored: bytes, origin: str) -> Iterator[Any]:
    """Open a Pillow image and check its size. Only its header has been read when it is yielded."""
    from PIL import Image as PillowImage

    try:
        with warnings.catch_warnings():  # the limit that is checked below is stricter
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
    """Decode a JPEG or PNG frame to RGB.

    RoboTwin and ACT pass RGB to OpenCV's encoder, which expects BGR, so red and blue are swapped
    back. RoboTwin's newer JPEGs are correct, and carry a comment that says so.
    """
    with opened_image(stored, origin) as image:
        rgb = np.asarray(image.convert("RGB"))
        is_swapped = image.format == "JPEG" and image.info.get("comment") != _TRUE_COLOUR_COMMENT
    return np.array(rgb[..., ::-1] if is_swapped and is_from_opencv else rgb)


class _Stream:
    """An ffmpeg process that decodes a video from a given time. It ends when this is deleted."""

    def __init__(self, file: Path, start_s: float) -> None:
        from imageio_ffmpeg import read_frames

        # Name the format, or a playlist disguised as a video could make ffmpeg open other files.
        input_args = ["-f", "mov", "-ss", f"{max(start_s, 0):.6f}"]
        input_args += ["-max_pixels", str(Limit.PIXELS.most)]
        # Renumber the frames, so that no version of ffmpeg repeats or drops one.
        output_args = ["-vf", "settb=1,setpts=N", "-r", "1"]
        self._frames = read_frames(
            str(file.absolute()), input_params=input_args, output_params=output_args
        )
        metadata = next(self._frames)
        self._shape, self._rate_hz = (*metadata["size"][::-1], 3), metadata["fps"]
        self._start_s, self._index, self._frame = start_s, 0, next(self._frames)

    def advance_to(self, time_s: float) -> bool:
        """Decode up to the frame at `time_s`, or return False if that needs a seek.

        It needs one if the time is already past, far ahead, or between two frames.
        """
        elapsed_frames = (time_s - self._start_s) * self._rate_hz
        ahead, is_on_frame = (
            round(elapsed_frames) - self._index,
            abs(elapsed_frames - round(elapsed_frames)) < _TIME_TOLERANCE_FRAMES,
        )
        if not (self._rate_hz and is_on_frame and 0 <= ahead <= _MAX_SKIPPED_FRAMES):
            return False
        for _ in range(ahead):
            self._index, self._frame = self._index + 1, next(self._frames)
        return True

    def frame(self) -> Image:
        return np.frombuffer(self._frame, np.uint8).reshape(self._shape).copy()


# Starting ffmpeg costs more than decoding many frames, so streams are kept open. The keys are
# (file, modification time, size), with the most recently used last.
_streams: dict[tuple[Path, int, int], _Stream] = {}
_streams_lock = Lock()


@atexit.register
def _drop_streams(keep: int = 0) -> None:
    while len(_streams) > keep:
        del _streams[next(iter(_streams))]


def read_video_frame(file: Path, time_s: float) -> Image:
    """Return the first frame at or after `time_s`. Frames read in order share one decoder."""
    try:
        status = file.stat()
        key = (file.absolute(), status.st_mtime_ns, status.st_size)
        with _streams_lock:
            stream = _streams.pop(key, None)
            if stream is None or not stream.advance_to(time_s):
                stream = _Stream(file, time_s)
            _streams[key] = stream
            _drop_streams(keep=_MAX_STREAMS)
            return stream.frame()
    except (OSError, RuntimeError, StopIteration, ValueError, OverflowError) as error:
        no_frame = f"{file} has no frame at {time_s:.2f} s that can be decoded."
        raise Unreadable(explain_unopened(file) or no_frame) from error

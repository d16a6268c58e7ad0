"""Frames that are stored encoded: one to a row, or in a video."""

from contextlib import closing
from io import BytesIO
from pathlib import Path

import numpy as np

from replay.arrays import Image
from replay.errors import Unreadable
from replay.files import explain_unopened

_MAGIC = (b"\xff\xd8\xff", b"\x89PNG")
_TRUE_COLOUR_COMMENT = b"XPL-RGB1"


def is_encoded(stored: bytes) -> bool:
    return stored.startswith(_MAGIC)


def decode_frame(stored: bytes, origin: str, is_from_opencv: bool = True) -> Image:
    """In true colour.

    RoboTwin and ACT hand RGB to OpenCV's encoder, which takes it for BGR. RoboTwin's newer JPEGs
    are correct, and say so in a comment.
    """
    from PIL import Image as PillowImage

    try:
        with PillowImage.open(BytesIO(stored), formats=("JPEG", "PNG")) as image:
            rgb = np.asarray(image.convert("RGB"))
            is_swapped = (
                image.format == "JPEG" and image.info.get("comment") != _TRUE_COLOUR_COMMENT
            )
    except (OSError, PillowImage.DecompressionBombError) as error:
        raise Unreadable(f"{origin} is not a whole JPEG or PNG image.") from error
    return np.array(rgb[..., ::-1] if is_swapped and is_from_opencv else rgb)


def read_video_frame(file: Path, time_s: float) -> Image:
    """The first at or after that time."""
    from imageio_ffmpeg import read_frames

    # With its format named, a playlist that poses as a video cannot make ffmpeg open other files.
    before, after = ["-f", "mov", "-ss", f"{time_s:.6f}"], ["-frames:v", "1"]
    try:
        with closing(
            read_frames(str(file.absolute()), input_params=before, output_params=after)
        ) as frames:
            width, height = next(frames)["size"]
            return np.frombuffer(next(frames), np.uint8).reshape(height, width, 3).copy()
    except (OSError, RuntimeError, StopIteration) as error:
        cause = (
            explain_unopened(file) or f"{file} has no frame at {time_s:.2f} s that can be decoded."
        )
        raise Unreadable(cause) from error

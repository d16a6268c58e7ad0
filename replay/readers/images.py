"""Frames that are stored encoded, one to a row."""

from io import BytesIO

import numpy as np

from replay.arrays import Image
from replay.errors import Unreadable

_MAGIC = (b"\xff\xd8\xff", b"\x89PNG")
_TRUE_COLOUR_COMMENT = b"XPL-RGB1"


def is_encoded(stored: bytes) -> bool:
    return stored.startswith(_MAGIC)


def decode_frame(stored: bytes, origin: str) -> Image:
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
    return np.array(rgb[..., ::-1] if is_swapped else rgb)

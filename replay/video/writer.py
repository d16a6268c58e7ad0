"""Encoding frames, one at a time, as H.264 or GIF."""

import math
import subprocess
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, cast

import imageio.v2 as imageio
import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe
from PIL import Image as PillowImage

from replay.core.arrays import Image
from replay.core.errors import ReplayError
from replay.core.files import atomic_path
from replay.video.style import LOG_RGB, REPLAY_RGB

Quality = Literal["quick", "best", "lossless"]

# Browsers play only yuv420p, and stretch a GIF's frames that are shorter than 20 ms.
_MOST_FPS = {".mp4": 60, ".gif": 50}
_FOR_BROWSERS = ["-movflags", "+faststart", "-colorspace", "smpte170m"]
_ENCODERS: dict[Quality, tuple[str, str, list[str]]] = {
    "quick": ("libx264", "yuv420p", ["-preset", "ultrafast", "-crf", "23", *_FOR_BROWSERS]),
    "best": ("libx264", "yuv420p", ["-preset", "medium", "-crf", "16", *_FOR_BROWSERS]),
    "lossless": ("libx264rgb", "rgb24", ["-preset", "ultrafast", "-qp", "0"]),
}


def rows_per_frame(file: Path, rows_per_s: float) -> int:
    """More than one where the format cannot show them all in the time."""
    if file.suffix.lower() not in _MOST_FPS:
        raise ReplayError(f"Cannot write {file}: a video's name ends in .mp4 or .gif.")
    return max(math.ceil(rows_per_s / _MOST_FPS[file.suffix.lower()] - 1e-9), 1)


def write_video(
    frames: Iterable[Image], file: Path, fps: float, quality: Quality, colours: int = 252
) -> None:
    """The format follows the suffix. `colours` is the size of a GIF's palette."""
    rest = iter(frames)
    frames = chain([next(rest)], rest)  # whatever stops the first frame leaves no folder behind
    with atomic_path(file) as partial:
        # Absolute paths, or imageio and ffmpeg would read a name like `a:b` as a protocol.
        if file.suffix.lower() == ".gif":
            _write_gif(frames, partial.absolute(), fps, quality, colours)
        else:
            _write_mp4(frames, partial.absolute(), fps, quality)


def _write_mp4(frames: Iterable[Image], file: Path, fps: float, quality: Quality) -> None:
    codec, pixels, options = _ENCODERS[quality]
    file.touch()  # for a plain error where ffmpeg would give a broken pipe
    with imageio.get_writer(
        file,
        fps=fps,
        codec=codec,
        pixelformat=pixels,
        quality=None,
        macro_block_size=2,
        ffmpeg_log_level="quiet",
        output_params=options,
    ) as writer:
        for frame in frames:
            try:
                cast(Any, writer).append_data(frame)
            except OSError as error:
                raise OSError("ffmpeg stopped early; the disk may be full") from error
    _ffmpeg("-i", file, "-c", "copy", "-f", "null", "-")  # imageio does not ask how ffmpeg ended


def _write_gif(
    frames: Iterable[Image], file: Path, fps: float, quality: Quality, colours: int
) -> None:
    """One palette serves all frames, so they wait on disk until it is known."""
    dither = "bayer:bayer_scale=4" if quality == "best" else "none"
    with TemporaryDirectory(prefix=".", dir=file.parent) as folder:
        exact, palette = Path(folder, "frames.mp4"), Path(folder, "palette.png")
        _write_mp4(frames, exact, fps, "lossless")
        _ffmpeg("-i", exact, "-vf", f"palettegen=max_colors={colours}", "-update", "1", palette)
        _add_key_colours(palette)
        mapping = f"paletteuse=dither={dither}:diff_mode=rectangle"
        _ffmpeg("-i", exact, "-i", palette, "-lavfi", mapping, file)


def _add_key_colours(palette: Path) -> None:
    """Trails have too few pixels to earn their own. The last entry is the transparent one."""
    with PillowImage.open(palette) as image:
        entries = np.array(image)
    entries[-1, -3:-1, :3] = LOG_RGB, REPLAY_RGB
    PillowImage.fromarray(entries).save(palette)


def _ffmpeg(*arguments: str | Path) -> None:
    command = [get_ffmpeg_exe(), "-nostdin", "-y", "-v", "error", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise OSError(f"ffmpeg failed ({' '.join(done.stderr.split())[-120:]})")

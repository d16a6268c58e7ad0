"""Encoding a stream of frames as H.264 or GIF."""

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

# Browsers play only yuv420p, and slow down a GIF whose frames are shorter than 20 ms.
_MAX_FPS = {".mp4": 60, ".gif": 50}
_FOR_BROWSERS = ["-movflags", "+faststart", "-colorspace", "smpte170m"]
_ENCODERS: dict[Quality, tuple[str, str, list[str]]] = {
    "quick": ("libx264", "yuv420p", ["-preset", "ultrafast", "-crf", "23", *_FOR_BROWSERS]),
    "best": ("libx264", "yuv420p", ["-preset", "medium", "-crf", "16", *_FOR_BROWSERS]),
    "lossless": ("libx264rgb", "rgb24", ["-preset", "ultrafast", "-qp", "0"]),
}


def rows_per_frame(file: Path, rows_per_s: float) -> int:
    """Return the stride in rows that keeps the video within its format's highest frame rate."""
    if file.suffix.lower() not in _MAX_FPS:
        raise ReplayError(f"Cannot write {file}: a video's name ends in .mp4 or .gif.")
    return max(math.ceil(rows_per_s / _MAX_FPS[file.suffix.lower()] - 1e-9), 1)


def write_video(
    frames: Iterable[Image], file: Path, fps: float, quality: Quality, colours: int = 252
) -> None:
    """Write an MP4 or a GIF, according to the suffix. `colours` is the size of a GIF's palette."""
    rest = iter(frames)
    frames = chain([next(rest)], rest)  # if the first frame fails, no folder has been made yet
    with atomic_path(file) as partial:
        # Absolute paths, or imageio and ffmpeg would read a name like `a:b` as a protocol.
        if file.suffix.lower() == ".gif":
            _write_gif(frames, partial.absolute(), fps, quality, colours)
        else:
            _write_mp4(frames, partial.absolute(), fps, quality)


def _write_mp4(frames: Iterable[Image], file: Path, fps: float, quality: Quality) -> None:
    codec, pixels, options = _ENCODERS[quality]
    file.touch()  # gives a clear error where ffmpeg would give a broken pipe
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
    _ffmpeg("-i", file, "-c", "copy", "-f", "null", "-")  # imageio ignores ffmpeg's exit code


def _write_gif(
    frames: Iterable[Image], file: Path, fps: float, quality: Quality, colours: int
) -> None:
    """Write a GIF. All frames share one palette, so they wait on disk until it is known."""
    dither = "bayer:bayer_scale=4" if quality == "best" else "none"
    with TemporaryDirectory(prefix=".", dir=file.parent) as folder:
        lossless, palette = Path(folder, "frames.mp4"), Path(folder, "palette.png")
        _write_mp4(frames, lossless, fps, "lossless")
        _ffmpeg("-i", lossless, "-vf", f"palettegen=max_colors={colours}", "-update", "1", palette)
        _add_trail_colours(palette)
        mapping = f"paletteuse=dither={dither}:diff_mode=rectangle"
        _ffmpeg("-i", lossless, "-i", palette, "-lavfi", mapping, file)


def _add_trail_colours(palette: Path) -> None:
    """Put the trails' colours into the palette, since they have too few pixels to be chosen."""
    with PillowImage.open(palette) as image:
        entries = np.array(image)
    entries[-1, -3:-1, :3] = LOG_RGB, REPLAY_RGB  # the very last entry is the transparent one
    PillowImage.fromarray(entries).save(palette)


def _ffmpeg(*arguments: str | Path) -> None:
    command = [get_ffmpeg_exe(), "-nostdin", "-y", "-v", "error", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise OSError(f"ffmpeg failed ({' '.join(done.stderr.split())[-120:]})")

"""Changing the timestamps of a video's frames without re-encoding them."""

import subprocess
from contextlib import closing
from pathlib import Path

from imageio_ffmpeg import get_ffmpeg_exe, read_frames

from replay.core.errors import Unreadable
from replay.core.files import explain_unopened

# Name the format, or a playlist disguised as a video could make ffmpeg open other files.
_AS_MP4 = ["-f", "mov"]


def frame_rate_hz(file: Path) -> float:
    """Return a video's frame rate, to two decimals."""
    try:
        with closing(read_frames(str(file.absolute()), input_params=_AS_MP4)) as frames:
            return float(next(frames)["fps"])
    except (OSError, RuntimeError) as error:
        raise Unreadable(explain_unopened(file) or f"{file} cannot be decoded.") from error


def retime(source: Path, target: Path, time_scale: float, skip_s: float) -> None:
    """Copy a video, multiplying its timestamps by `time_scale` and skipping its first `skip_s`.

    The skipped frames stay in the file, and its MP4 edit list hides them.
    """
    times = ":".join(f"{key}={key.upper()}*{time_scale!r}" for key in ("pts", "dts", "duration"))
    scratch = target.with_name(f".{target.name}")
    command = [get_ffmpeg_exe(), "-nostdin", "-v", "error", "-y", *_AS_MP4]
    command += ["-i", str(source.absolute()), "-c", "copy", "-bsf:v", f"setts={times}"]
    command += ["-output_ts_offset", f"{-skip_s:.6f}", "-f", "mp4", str(scratch.absolute())]
    process = subprocess.run(command, capture_output=True, check=False)
    if process.returncode:
        scratch.unlink(missing_ok=True)
        message = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Unreadable(explain_unopened(source) or f"{source} cannot be copied: {message}")
    scratch.replace(target)

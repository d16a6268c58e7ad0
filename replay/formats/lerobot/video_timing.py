"""Changing when a video's frames are shown. None is encoded anew."""

import subprocess
from contextlib import closing
from pathlib import Path

from imageio_ffmpeg import get_ffmpeg_exe, read_frames

from replay.core.errors import Unreadable
from replay.core.files import explain_unopened

# With its format named, a playlist that poses as a video cannot make ffmpeg open other files.
_AS_MP4 = ["-f", "mov"]


def frame_rate_hz(file: Path) -> float:
    """To two decimals."""
    try:
        with closing(read_frames(str(file.absolute()), input_params=_AS_MP4)) as frames:
            return float(next(frames)["fps"])
    except (OSError, RuntimeError) as error:
        raise Unreadable(explain_unopened(file) or f"{file} cannot be decoded.") from error


def retime(source: Path, target: Path, stretch: float, skip_s: float) -> None:
    """The frames of the first `skip_s` stay in the file, and its edit list passes over them."""
    times = ":".join(f"{key}={key.upper()}*{stretch!r}" for key in ("pts", "dts", "duration"))
    scratch = target.with_name(f".{target.name}")
    command = [get_ffmpeg_exe(), "-nostdin", "-v", "error", "-y", *_AS_MP4]
    command += ["-i", str(source.absolute()), "-c", "copy", "-bsf:v", f"setts={times}"]
    command += ["-output_ts_offset", f"{-skip_s:.6f}", "-f", "mp4", str(scratch.absolute())]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        scratch.unlink(missing_ok=True)
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Unreadable(explain_unopened(source) or f"{source} cannot be copied: {said}")
    scratch.replace(target)

"""Changing the timestamps of a video's frames without re-encoding them."""

import subprocess
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

from imageio_ffmpeg import get_ffmpeg_exe, read_frames

from replay.core.errors import Unreadable
from replay.core.files import explain_unopened

# Name the format, or a playlist disguised as a video could make ffmpeg open other files.
_AS_MP4 = ["-f", "mov"]
_FEWEST_TICKS_PER_S = 90_000


def frame_rate_hz(file: Path) -> float:
    """Return a video's frame rate, to two decimals."""
    try:
        with closing(read_frames(str(file.absolute()), input_params=_AS_MP4)) as frames:
            return float(next(frames)["fps"])
    except (OSError, RuntimeError) as error:
        raise Unreadable(explain_unopened(file) or f"{file} cannot be decoded.") from error


def retime(source: Path, target: Path, time_scale: float, skip_s: float, rate_hz: float) -> None:
    """Copy a video, multiplying its timestamps by `time_scale` and skipping its first `skip_s`.

    The skipped frames stay in the file, and its MP4 edit list hides them.
    """
    # A frame's time has to be a whole number of ticks, or LeRobot's loader does not find it. The
    # clock is changed in a pass of its own, since ffmpeg's releases differ in how setts does that.
    ticks_per_s = Fraction(rate_hz).limit_denominator(1001).numerator
    ticks_per_s *= -(-_FEWEST_TICKS_PER_S // ticks_per_s)
    clock = ["-video_track_timescale", str(ticks_per_s)]
    keys = "pts", "dts", "duration"
    times = ":".join(f"{key}=round({key.upper()}*{time_scale!r})" for key in keys)
    shift = ["-bsf:v", f"setts={times}", "-output_ts_offset", f"{-skip_s:.6f}"]
    with TemporaryDirectory(dir=target.parent, prefix=".") as folder:
        _copy_stream(source, Path(folder, "1"), clock, source)
        _copy_stream(Path(folder, "1"), Path(folder, "2"), clock + shift, source)
        Path(folder, "2").replace(target)


def _copy_stream(source: Path, target: Path, options: list[str], original: Path) -> None:
    command = [get_ffmpeg_exe(), "-nostdin", "-v", "error", *_AS_MP4, "-i", str(source.absolute())]
    command += ["-c", "copy", *options, "-f", "mp4", str(target.absolute())]
    process = subprocess.run(command, capture_output=True, check=False)
    if process.returncode:
        message = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Unreadable(explain_unopened(original) or f"{original} cannot be copied: {message}")

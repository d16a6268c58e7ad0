"""The entry points of the image checks, which choose a method for each camera of an episode."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import Any

import mujoco

from replay.backends.registry import backend_of
from replay.backends.replayer import Replayer
from replay.core.arrays import Floats
from replay.core.episode import Episode, Setup
from replay.core.errors import NoOpenGL, ReplayError
from replay.diagnosis.images import motion
from replay.diagnosis.images.colours import judge_colours
from replay.diagnosis.images.frame_windows import FrameWindow, RenderedWindow
from replay.diagnosis.images.frames import Frames, UnusableFrames
from replay.diagnosis.images.matching import CameraMatch, find_match
from replay.diagnosis.images.orientation import judge_orientation
from replay.diagnosis.images.outcomes import (
    ImageCheck,
    Outcomes,
    Unchecked,
    nothing_checked,
    summarise,
)
from replay.diagnosis.images.palette import judge_by_palette
from replay.diagnosis.images.renderer import CameraRenderer
from replay.diagnosis.images.timing import judge_by_speeds, judge_timing
from replay.diagnosis.images.viewpoints import viewpoints

_MIN_ROWS = 12

# A matcher returns the match, or the reason why there is none.
_Matcher = Callable[[Frames, list[FrameWindow]], CameraMatch | str]


def check_images(replayer: Replayer) -> ImageCheck:
    """Check each camera's frames against the logged states."""
    if not replayer.episode.cameras:
        return ImageCheck()
    if replayer.evidence in ("response", "none"):  # the robot's surroundings are not known
        return check_images_without_model(replayer.episode)
    with ExitStack() as cleanup:
        matcher = _ModelMatcher(replayer, cleanup)
        return _check(replayer.episode, motion.speeds_of_states(replayer.log.states), matcher)


def check_images_without_model(episode: Episode[Any]) -> ImageCheck:
    """Check the frames of an episode that cannot be rendered. This can only find a lag."""
    speeds = motion.speeds_of_signals(episode)
    return _check(episode, speeds, lambda *_: "there is no model to draw")


def _check(episode: Episode[Any], speeds: Floats, matcher: _Matcher) -> ImageCheck:
    judge = partial(_judge_camera, episode, speeds, matcher)
    return summarise({camera: judge(camera) for camera in episode.cameras})


def _judge_camera(
    episode: Episode[Any], speeds: Floats, matcher: _Matcher, camera: str
) -> Outcomes:
    rate_hz = episode.setup.rate_hz
    speeds = speeds[: len(episode.actions)]  # a state after the last action may have no frame
    if len(speeds) < _MIN_ROWS:
        return nothing_checked(f"the check needs at least {_MIN_ROWS} rows of measured motion")
    row_ranges = motion.most_active_ranges(speeds)
    try:
        frames = Frames(episode, camera, row_ranges[0].start)
        windows = [FrameWindow(frames, rows, speeds, rate_hz) for rows in row_ranges]
    except UnusableFrames as error:
        return nothing_checked(str(error))

    match = matcher(frames, windows)
    if isinstance(match, str):
        return nothing_checked(match) | {"timing": judge_by_speeds(windows, speeds, rate_hz)}
    return _judge_match(match, episode.setup, speeds)


def _judge_match(match: CameraMatch, setup: Setup, speeds: Floats) -> Outcomes:
    colours = judge_colours(match)
    if isinstance(colours, Unchecked):
        colours = judge_by_palette(match, setup) or colours
    orientation = judge_orientation(match, backend_of(setup).upside_down_note)
    timing = judge_timing(match, speeds, setup.rate_hz)
    return {"orientation": orientation, "colours": colours, "timing": timing}


class _ModelMatcher:
    """Matches a camera's frames with renders of the model. All cameras share one renderer."""

    def __init__(self, replayer: Replayer, cleanup: ExitStack) -> None:
        self._replayer, self._cleanup = replayer, cleanup

    @cached_property
    def _renderer(self) -> CameraRenderer | str:
        """Return the renderer, or the reason why there is none."""
        setup, qpos = self._replayer.episode.setup, self._replayer.log.states.qpos
        try:
            return self._cleanup.enter_context(closing(CameraRenderer(setup, qpos)))
        except NoOpenGL as error:
            return f"nothing can be drawn. {error}".rstrip(".")
        except (ReplayError, mujoco.FatalError) as error:
            return f"the model cannot be drawn. {error}".rstrip(".")

    def __call__(self, frames: Frames, windows: list[FrameWindow]) -> CameraMatch | str:
        if isinstance(renderer := self._renderer, str):
            return renderer
        episode = self._replayer.episode
        cameras = viewpoints(episode, renderer.model, frames.camera, frames.stored_size)
        if not cameras:
            return "no calibration is logged, and the model has no camera"
        search, confirmation = windows
        candidates = [
            (RenderedWindow(search, view, renderer), RenderedWindow(confirmation, view, renderer))
            for view in cameras
        ]
        source = cameras[0].name if len(cameras) == 1 else "any of the model's cameras"
        return find_match(candidates) or f"the frames do not resemble the view through {source}"

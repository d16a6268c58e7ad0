"""The main panel: the replay, the log as a ghost, both trails, and a close-up of the error."""

from functools import partial

import numpy as np
from PIL import Image as PillowImage
from scipy.ndimage import gaussian_filter1d

from replay.backends.physics.kinematics import Kinematics
from replay.backends.registry import make_visual_scene
from replay.core.arrays import Floats, Image
from replay.report.assessment import Assessment
from replay.video import style
from replay.video.camera_panel import WITHOUT_OBJECTS
from replay.video.camera_placement import choose_views
from replay.video.canvas import Window
from replay.video.gl import require_opengl
from replay.video.layered import LayeredRenderer
from replay.video.pixels import stroke
from replay.video.tracks import draw_dot, draw_ring, draw_tracks, tool_tracks, unlogged_bodies
from replay.video.view import CameraView, Size

_TRAIL_S = 2.5
_CLOSE_UP_M = 0.2  # the approximate width of the close-up
_FULL_MARKER_PX_PER_M = 600  # below this scale markers shrink, so as not to hide a held object
_ZOOM_RANGE = (2, 4)  # the close-up's smallest and largest
_CENTRE = (0.5, 0.58)  # a hand is mostly above its tool
_FILLED_SHARE = 0.55  # of the close-up, by the distance between the replay and the log
_SMOOTHING_S = 0.25  # of the close-up's path


def replayed_states(assessment: Assessment) -> Kinematics:
    """Return the replayed states, cut to the number of rows in the log."""
    log, trajectory = assessment.replayer.log, assessment.trajectory
    return Kinematics(log.states.layout, trajectory.qpos[: log.rows], trajectory.qvel[: log.rows])


class ScenePanel:
    def __init__(self, assessment: Assessment, size: Size) -> None:
        require_opengl()
        log, setup = assessment.replayer.log, assessment.replayer.episode.setup
        self.logged, self.replayed = log.states, replayed_states(assessment)
        self.tracks = tool_tracks(log, self.replayed)
        self._rate_hz, self._size = setup.rate_hz, size
        self._focus, self._focus_m, self._miss_mm = self._worst_part(assessment)
        self._lacks_objects = assessment.replayer.lacks_objects
        visuals = make_visual_scene(setup)
        self._azimuth_deg = visuals.azimuth_deg
        self._renderer = LayeredRenderer(visuals, size, unlogged_bodies(log))
        self.close = self._renderer.close

    def _worst_part(self, assessment: Assessment) -> tuple[str, Floats, Floats]:
        """Return the part that the close-up follows, its two smoothed paths, and their distance.

        It is the first arm to exceed its tolerance, else the first such object, else the arm that
        moves the most.
        """
        paths_m = {track.arm: track.replayed.position_m for track in self.tracks}
        objects = {item.name for item in self.replayed.layout.objects}
        diverged = [channel.part for _, channel in assessment.open_loop.departures()]
        busiest = max(paths_m, key=lambda arm: np.ptp(paths_m[arm], axis=0).sum())
        name = next((n for group in (paths_m, objects) for n in diverged if n in group), busiest)
        if name in paths_m:
            logged_m = next(track.logged.position_m for track in self.tracks if track.arm == name)
            both_m = np.stack([paths_m[name], logged_m], axis=1)
        else:
            both_m = np.stack(
                [run.position_m(name) for run in (self.replayed, self.logged)], axis=1
            )
        smoothed_m = gaussian_filter1d(both_m, _SMOOTHING_S * self._rate_hz, axis=0, mode="nearest")
        return name, smoothed_m, 1000 * np.linalg.norm(both_m[:, 0] - both_m[:, 1], axis=1)

    def views(self, *others: Kinematics) -> list[CameraView]:
        """Return a view for each row that shows the log, the replay and these other runs."""
        runs = [self.logged, self.replayed, *others]
        return choose_views(self._renderer.canvas, runs, self._size, self._azimuth_deg)

    def trail(self, row: int) -> slice:
        """Return the rows of the trail that ends at this row."""
        return slice(max(row - round(_TRAIL_S * self._rate_hz), 0), row + 1)

    def draw(self, row: int, view: CameraView, close_up: Size | None = None) -> list[Image]:
        """Return the whole view, followed by the close-up if its size is given."""
        windows = [self._renderer.whole]
        if close_up:
            windows.append(self._window(row, view, close_up))
        qpos = self.replayed.qpos[row]
        self._renderer.aim(view, max(windows[-1].zoom, _ZOOM_RANGE[0]), qpos)
        images = self._renderer.draw(qpos, self.logged.qpos[row], windows)
        for image, window in zip(images, windows, strict=True):
            px_per_m = window.zoom * view.focal_px / view.distance_m
            scale = float(np.clip(px_per_m / _FULL_MARKER_PX_PER_M, 0.65, 1))
            project = partial(_project_px, view, window)
            draw_tracks(image, self.tracks, self.trail(row), project, scale)
        if close_up:
            corner_px, size_px = (
                np.divide(windows[1][:2], windows[1].zoom),
                np.divide(close_up, windows[1].zoom),
            )
            if (wider := self._wider_area(row, view, size_px)) is not None:
                corner_px, size_px = wider
                box = np.r_[corner_px, corner_px + size_px].round().astype(int).tolist()
                part = PillowImage.fromarray(images[0]).crop(box)
                images[1] = np.array(part.resize(close_up, PillowImage.Resampling.BICUBIC))
            corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
            stroke(images[0], corner_px + corners * size_px, style.BORDER_RGB, 1.0)
            name = style.shortened(self._focus, 14, 110)
            style.draw_badge(
                images[1], f"{name}: {self._miss_mm[row]:.1f} mm from the log", 0, 10, 14
            )
        if self._lacks_objects:
            style.draw_badge(images[0], WITHOUT_OBJECTS, 0, self._size[1] - 11, 14)
        _draw_legend(images[0])
        return images

    def _focus_px(self, row: int, view: CameraView) -> Floats:
        """Return where the replayed and the logged part are in the whole view."""
        return np.nan_to_num(view.pinhole.project_px(self._focus_m[row])).clip(0, self._size)

    def _window(self, row: int, view: CameraView, size: Size) -> Window:
        """Return the close-up's window on that row."""
        across_px = _CLOSE_UP_M * view.focal_px / view.distance_m
        zoom = int(np.clip(round(min(size) / across_px), *_ZOOM_RANGE))
        centre_px = zoom * self._focus_px(row, view).mean(axis=0)
        corner_px = centre_px - np.multiply(size, _CENTRE)
        left, top = np.clip(corner_px, 0, np.multiply(self._size, zoom) - size).round().astype(int)
        return Window(left, top, size, zoom)

    def _wider_area(
        self, row: int, view: CameraView, size_px: Floats
    ) -> tuple[Floats, Floats] | None:
        """Return the corner and the size of an area that holds both, if the usual one does not."""
        both_px = self._focus_px(row, view)
        if (factor := (np.ptp(both_px, axis=0) / (_FILLED_SHARE * size_px)).max()) <= 1:
            return None
        return both_px.mean(axis=0) - factor * size_px * _CENTRE, factor * size_px


def _project_px(view: CameraView, window: Window, points_m: Floats) -> Floats:
    return window.zoom * view.pinhole.project_px(points_m) - (window.left, window.top)


def _draw_legend(image: Image) -> None:
    """Draw the legend in the top right corner, which the robot seldom reaches."""
    corner = style.blank(128, 48)
    draw_dot(corner, np.array([15.0, 13]))
    style.draw_text(corner, "replay: solid", 30, 13, 15, style.REPLAY_RGB)
    draw_ring(corner, np.array([15.0, 34]))
    style.draw_text(corner, "log: ghost", 30, 34, 15, style.LOG_RGB)
    image[:48, -128:] = corner

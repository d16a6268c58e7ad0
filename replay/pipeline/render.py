"""The public function `replay.render`, which draws videos of a dataset's episodes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, get_args

from replay.backends.physics.kinematics import Kinematics
from replay.backends.registry import make_replayer
from replay.core.episode import Episode
from replay.core.errors import ReplayError, Unreadable, Unverifiable, choices_hint
from replay.core.files import check_writable
from replay.core.internal_errors import report_internal_error
from replay.core.text import printable
from replay.formats.dataset import Dataset, Entry
from replay.pipeline.assess import assess
from replay.pipeline.load import AnyPath, Loader
from replay.video.camera_panel import WITHOUT_OBJECTS, CameraPanel, overview_camera
from replay.video.demo import AUTOMATIC_CAMERA, demo_fps, write_demo_video, write_grid
from replay.video.divergence import video_name, write_divergence_video
from replay.video.renderer import SCENE_SIZE
from replay.video.view import Size

Style = Literal["divergence", "demo"]
MotionSource = Literal["actions", "states"]

_DEMO_SIZE, _TILE_SIZE = (1280, 720), (480, 360)
_MIN_SIZE: dict[Style, Size] = {"divergence": SCENE_SIZE, "demo": (64, 64)}
_MAX_SIDE_PX, _MAX_FRAME_PX = 3840, 8192
_MIN_SPEED, _MAX_SPEED = 0.05, 100
_GRID_SIDE, _GRID_FPS = 4, 25.0


class Skipped(NamedTuple):
    """An episode that could not be drawn."""

    id: str
    reason: str
    fails_the_run: bool  # it is damaged, or an internal error stopped it

    def __str__(self) -> str:
        return printable(f"{self.id} was not drawn: {self.reason}")


@dataclass(frozen=True)
class RenderOptions:
    """The options of `render` that decide what a video looks like."""

    style: Style = "divergence"
    cameras: str | Sequence[str] = ()
    size: Size | None = None
    speed: float = 1.0
    source: MotionSource = "actions"
    grid: bool = False
    gif: bool = False

    def __post_init__(self) -> None:
        _check_choice("style", self.style, Style)
        _check_choice("source", self.source, MotionSource)
        if not isinstance(self.speed, Real) or not _MIN_SPEED <= self.speed <= _MAX_SPEED:
            raise ReplayError(f"speed is from {_MIN_SPEED} to {_MAX_SPEED}, not {self.speed!r}.")
        if not isinstance(self.cameras, Sequence) or not all(
            isinstance(name, str) and name for name in self.camera_names
        ):
            raise ReplayError(f"cameras is a name or a list of names, not {self.cameras!r}.")
        if self.style == "divergence":
            self._refuse_demo_options()
        self._check_size()

    def _refuse_demo_options(self) -> None:
        for feature, is_requested in (
            ("A grid", self.grid),
            ("Drawing only the logged states", self.source == "states"),
            ("More than one camera", len(self.camera_names) > 1),
        ):
            if is_requested:
                raise ReplayError(f"{feature} needs the style 'demo'.")

    def _check_size(self) -> None:
        size, min_size = self.view_size, _MIN_SIZE[self.style]
        is_pair = isinstance(size, Sequence) and len(size) == 2
        if not is_pair or not all(
            isinstance(side, Integral) and low <= side <= _MAX_SIDE_PX and side % 2 == 0
            for side, low in zip(size, min_size, strict=True)
        ):
            raise ReplayError(
                f"size is an even width and height, from {min_size[0]}x{min_size[1]} to "
                f"{_MAX_SIDE_PX}x{_MAX_SIDE_PX} in this style, not {size!r}."
            )
        widest = max(size[0] * len(self.camera_names), *size) * (_GRID_SIDE if self.grid else 1)
        if widest > _MAX_FRAME_PX:
            raise ReplayError(
                f"A frame could be {widest} pixels across, and video players accept at most "
                f"{_MAX_FRAME_PX}. Choose a smaller size or fewer cameras."
            )

    @property
    def camera_names(self) -> list[str]:
        return [self.cameras] if isinstance(self.cameras, str) else list(self.cameras)

    @property
    def view_size(self) -> Size:
        if self.size is not None:
            return self.size
        return SCENE_SIZE if self.style == "divergence" else _TILE_SIZE if self.grid else _DEMO_SIZE

    @property
    def suffix(self) -> str:
        return ".gif" if self.gif else ".mp4"


def _check_choice(name: str, value: Any, kind: Any) -> None:
    if value not in get_args(kind):
        raise ReplayError(f"{name} cannot be '{value}'. {choices_hint(str(value), get_args(kind))}")


def render(
    path: AnyPath,
    *,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
    style: Style = "divergence",
    out: AnyPath | None = None,
    cameras: str | Sequence[str] = (),
    size: tuple[int, int] | None = None,
    speed: float = 1.0,
    source: MotionSource = "actions",
    grid: bool = False,
    gif: bool = False,
) -> list[Path]:
    """Draw the episodes under `path`, as `replay render` does, and return the videos' paths.

    Videos go to `out`/videos/, or to videos/ without `out`. An episode that cannot be drawn gets a
    warning, and the others are still drawn. `ReplayError` is raised for invalid options, and if no
    episode can be drawn.
    """
    options = RenderOptions(style, cameras, size, speed, source, grid, gif)
    outcomes = list(draw_all(path, Loader.of(config, env, assets), episodes, out, options))
    files = [item for item in outcomes if isinstance(item, Path)]
    if not files:
        raise ReplayError(str(outcomes[0]) if outcomes else f"{path} holds no episodes.")
    for item in outcomes:
        if isinstance(item, Skipped):
            warnings.warn(str(item), stacklevel=2)
    return files


def draw_all(
    path: AnyPath, loader: Loader, episodes: str | None, out: AnyPath | None, options: RenderOptions
) -> Iterator[Path | Skipped]:
    """Yield the path of each video as it is finished, or the reason why an episode has none."""
    entries, folder = Dataset(Path(path)).select(episodes), Path(out or ".") / "videos"
    check_writable(folder)
    if options.grid:
        for start in range(0, len(entries), _GRID_SIDE**2):
            yield from _draw_grid(entries[start : start + _GRID_SIDE**2], loader, folder, options)
    else:
        for entry in entries:
            yield _try_to_draw(entry, loader, partial(_draw_one, entry.position, folder, options))


def _try_to_draw(entry: Entry, loader: Loader, draw: Callable[[Episode], Path]) -> Path | Skipped:
    """Load and draw an episode, and return its video or the reason why it has none."""
    name = entry.full_id(entry.source.label(entry.index).id)
    try:
        return draw(loader.episode(entry, entry.source.read(entry.index)))
    except (Unreadable, Unverifiable) as error:
        return Skipped(name, str(error), isinstance(error, Unreadable))
    except ReplayError:
        raise
    except Exception as error:
        return Skipped(name, report_internal_error(error), True)


def _draw_one(position: int, folder: Path, options: RenderOptions, episode: Episode) -> Path:
    if options.style == "demo":
        file = folder / video_name(position, episode.id, f"-demo{options.suffix}")
        fps = demo_fps(file, episode.setup.rate_hz, options.speed)
        return _draw_demo(file, fps, options, episode)
    file = folder / video_name(position, episode.id, options.suffix)
    write_divergence_video(
        assess(episode, position=position),
        file,
        camera=next(iter(options.camera_names), None),
        size=options.view_size,
        speed=options.speed,
    )
    return file


def _draw_demo(file: Path, fps: float, options: RenderOptions, episode: Episode) -> Path:
    replayer = make_replayer(episode)
    states = replayer.log.states
    if not states.layout.arms:
        raise Unverifiable("There is no model to draw. Supply a URDF or MJCF with --env.")
    if options.source == "actions":
        run, rows = replayer.open_loop(), replayer.log.rows
        states = Kinematics(states.layout, run.qpos[:rows], run.qvel[:rows])
    camera = overview_camera(episode) if replayer.lacks_objects and not options.grid else None
    panel = CameraPanel(replayer.episode, camera, [], options.view_size) if camera else None
    write_demo_video(
        replayer.episode.setup,
        states,
        file,
        options.camera_names or [AUTOMATIC_CAMERA],
        options.view_size,
        options.speed,
        fps,
        "lossless" if options.grid else "best",
        (lambda row: panel.draw(slice(row, row + 1))) if panel else None,
        WITHOUT_OBJECTS if replayer.lacks_objects else "",
    )
    return file


def _draw_grid(
    entries: list[Entry], loader: Loader, folder: Path, options: RenderOptions
) -> Iterator[Path | Skipped]:
    """Draw a grid video. Tiles are drawn one at a time, so that only one scene is in memory."""
    with TemporaryDirectory() as scratch:
        tiles = []
        for index, entry in enumerate(entries):
            draw = partial(_draw_demo, Path(scratch, f"{index}.mp4"), _GRID_FPS, options)
            if isinstance(tile := _try_to_draw(entry, loader, draw), Skipped):
                yield tile
            else:
                tiles.append(tile)
        if tiles:
            file = folder / video_name(entries[0].position, "grid", options.suffix)
            write_grid(tiles, file, _GRID_FPS)
            yield file

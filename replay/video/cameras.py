"""Rendering a model's cameras as a dataset's recorder did: at its sizes, and its way up."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from replay.backends.registry import make_visual_scene
from replay.core.arrays import Floats, Image
from replay.core.episode import Setup
from replay.core.errors import ReplayError, Unreadable, choices_hint
from replay.video.canvas import Canvas
from replay.video.view import Size

_AFFIXES = re.compile(r"^.*\b(images?|rgb)[_./]|^.*/|[_./](images?|rgb)$")
_SIZED = re.compile(r"(.+):(\d{1,4})x(\d{1,4})")
_DEFAULT_SIZE = (256, 256)
_ALIKE = 0.7  # the correlation at which a camera of another name is taken to be the logged one


class _View(NamedTuple):
    camera: str
    size: Size
    steps: tuple[int, int] = (1, 1)  # down and across, where -1 flips the frame


class Cameras:
    """Renders frames by name. Close it after use."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._canvases: dict[Size, Canvas] = {}
        self.views: dict[str, _View] = {}

    @property
    def _names(self) -> list[str]:
        canvas = next(iter(self._canvases.values()), None)
        model = canvas.model if canvas else make_visual_scene(self._setup).model
        return [name for index in range(model.ncam) if (name := model.camera(index).name)]

    def add_logged(self, name: str, load: Callable[[int], Image], first_qpos: Floats) -> bool:
        """Add the camera that gives a log's first frame. Return whether the model has one."""
        try:
            frame = load(0)
        except Unreadable:
            return False
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
            return False
        size, plain = (frame.shape[1], frame.shape[0]), _AFFIXES.sub("", name)
        self._canvas(size)
        named = [own for own in self._names if own == plain or own.endswith(f"_{plain}")][:1]
        scores = {}
        for camera in named or self._names:
            upright = self._draw(_View(camera, size), first_qpos)
            for down, across in product((1, -1), repeat=2):
                score = _correlation(frame, upright[::down, ::across])
                scores[_View(camera, size, (down, across))] = score
        if not scores or not (named or max(scores.values()) > _ALIKE):
            return False
        self.views[name] = max(scores, key=scores.__getitem__)
        return True

    def add_named(
        self, names: Sequence[str], logged: Mapping[str, Callable[[int], Image]], first_qpos: Floats
    ) -> None:
        """Add logged cameras, or the model's as `NAME` or `NAME:WxH` under `NAME_image`."""
        for name in names:
            own = next((key for key in logged if name in (key, _AFFIXES.sub("", key))), None)
            if own and self.add_logged(own, logged[own], first_qpos):
                continue
            sized = _SIZED.fullmatch(name)
            camera, size = (sized[1], (int(sized[2]), int(sized[3]))) if sized else (name, None)
            if camera not in self._names or 0 in (size or ()):
                hint = choices_hint(camera, self._names) if self._names else "It has none."
                raise ReplayError(f"The model has no camera that gives '{name}'. {hint}")
            self.views[f"{camera}_image"] = _View(camera, size or _DEFAULT_SIZE)

    def draw(self, qpos: Floats) -> dict[str, Image]:
        return {name: self._draw(view, qpos) for name, view in self.views.items()}

    def _canvas(self, size: Size) -> Canvas:
        if size not in self._canvases:
            visuals = make_visual_scene(self._setup)
            has_shadows = bool(visuals.model.light_castshadow.any())
            self._canvases[size] = Canvas(
                visuals, size, antialias=True, has_shadows=has_shadows, is_brightened=False
            )
            self._canvases[size].has_sky = visuals.has_own_sky
        return self._canvases[size]

    def _draw(self, view: _View, qpos: Floats) -> Image:
        canvas = self._canvas(view.size)
        canvas.look_through(view.camera)
        canvas.pose(qpos)
        return np.ascontiguousarray(canvas.everything().rgb[:: view.steps[0], :: view.steps[1]])

    def close(self) -> None:
        while self._canvases:
            self._canvases.popitem()[1].close()


def _correlation(first: Image, second: Image) -> float:
    own, other = (image.mean(axis=2) - image.mean() for image in (first, second))
    return float((own * other).sum() / (np.linalg.norm(own) * np.linalg.norm(other) + 1e-9))

"""Packing the episodes into the compact JSON that the script of `report.html` reads."""

import math
import os
import shutil
from base64 import b64encode
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from replay.core.channels import Channel
from replay.core.files import atomic_path
from replay.core.text import printable
from replay.core.tolerances import Tolerances
from replay.report.curves import Curves
from replay.report.model import (
    ChannelErrors,
    EpisodeResult,
    Report,
    describe_allowances,
    describe_conversion,
    describe_evidence,
)

# Curves are most of a large page, so only the worst episodes keep all their points.
_DETAILED_EPISODES = 500
_COARSE_POINTS = 32
_MAX_CURVE_BYTES = 12_000_000

_TITLES = {
    "eef_position_mm": "End effector position",
    "eef_rotation_deg": "End effector rotation",
    "camera_position_mm": "Wrist position, by its camera",
    "camera_rotation_deg": "Wrist rotation, by its camera",
    "joint_rad": "Arm joints",
    "gripper_mm": "Gripper",
    "lift_mm": "Lift height",
    "base_speed_mm_s": "Base speed",
    "base_turn_deg_s": "Base turning",
    "object_position_mm": "Object position",
    "object_rotation_deg": "Object rotation",
    "object_joint_mm": "Sliding joints of objects",
    "object_joint_deg": "Hinges of objects",
    "derived_position_mm": "Observed relative positions",
    "derived_rotation_deg": "Observed relative rotations",
    "joint_deg": "Arm joints",
    "joint_units": "Arm joints, in the column's own unit",
    "tool_axis_units": "Tool axes, in the column's own unit",
    "tool_turn_deg": "Tool turning",
    "gripper_units": "Gripper, in the column's own unit",
    "lift_units": "Lift, in the column's own unit",
    "base_units": "Base twist, in the column's own unit",
    "other_joint_units": "Other joints, in the column's own unit",
}


class _SharedValues:
    """A table of values that are stored once, since most episodes have the same notes."""

    def __init__(self) -> None:
        self.indices: dict[Any, int] = {}

    def index(self, value: Any) -> int:
        return self.indices.setdefault(value, len(self.indices))

    def texts(self, texts: Iterable[str]) -> int:
        return self.index(tuple(map(printable, texts)))


class PageData:
    """The page's data. `episodes` streams, and the rest is valid only once it is exhausted."""

    def __init__(self, report: Report, worst_first: Iterable[EpisodeResult], folder: Path) -> None:
        self._causes, self._worst_first, self._folder = report.causes, worst_first, folder
        self._shared = _SharedValues()
        self._kinds: set[str] = set()
        self.has_curves = False

    def episodes(self) -> Iterator[dict[str, Any]]:
        causes: dict[str, list[int]] = {}
        for index, cause in enumerate(self._causes):
            for name in dict.fromkeys(cause.episodes):
                causes.setdefault(name, []).append(index)
        for episode, curves in _within_budget(self._worst_first):
            fields = _episode_fields(episode, self._shared) | {
                "causes": causes.get(episode.id),
                "video": episode.video and link_to(Path(episode.video), self._folder),
                "curves": _pack_curves(curves, self._shared),
            }
            self._kinds.update(episode.open_loop, episode.one_step)
            self.has_curves |= fields["curves"] is not None
            yield {key: value for key, value in fields.items() if value is not None}

    def shared(self) -> list[Any]:
        return list(self._shared.indices)

    def causes(self) -> list[list[str]]:
        return [[printable(cause.kind), printable(cause.message)] for cause in self._causes]

    def kinds(self) -> list[list[str]]:
        return [
            [kind, _TITLES.get(kind, kind), Channel(kind, "").unit]
            for kind in dict.fromkeys([*_TITLES, *sorted(self._kinds)])
        ]


def _episode_fields(episode: EpisodeResult, shared: _SharedValues) -> dict[str, Any]:
    contact, success = episode.contact, episode.success
    return {
        "id": printable(episode.id),
        "position": episode.position,
        "steps": episode.steps or None,
        "verdict": episode.verdict,
        "reason": printable(episode.reason),
        "task": episode.task and printable(" ".join(episode.task.split())),
        "evidence": shared.texts(list(filter(None, [describe_evidence(episode)]))),
        "source": episode.source and printable(episode.source),
        "conversion": describe_conversion(episode),
        "divergence": episode.first_divergence,
        "contact": contact and [contact.step, *map(printable, contact.between)],
        "success": [success.logged, success.replayed],
        "drift": episode.drift and printable(episode.drift.message),
        "warnings": shared.texts(episode.warnings),
        "assumed": shared.texts(episode.assumed),
        "allowances": shared.texts(describe_allowances(episode)),
        "unchecked": shared.texts(episode.unchecked),
        "tolerances": shared.index(tuple(_tolerances(episode).items())),
        "openLoop": _spreads(episode.open_loop, shared),
        "oneStep": _spreads(episode.one_step, shared),
    }


def _tolerances(episode: EpisodeResult) -> dict[str, float]:
    """Return the tolerance of each kind of channel that the verdict rests on."""
    if not episode.tolerances:
        return {}
    tolerances = Tolerances().model_copy(update=episode.tolerances).by_channel_kind()
    if episode.evidence == "response":  # its joints are judged, and its tool only measured
        tolerances = {kind: limit for kind, limit in tolerances.items() if "eef" not in kind}
    return {k: v for k, v in episode.tolerances.items() if "eef" not in k} | tolerances


def _spreads(by_kind: dict[str, ChannelErrors], shared: _SharedValues) -> list[list[float | None]]:
    """Return a row for each kind of channel: the index of its kind and part, its median and max."""
    rows: list[list[float | None]] = []
    for kind, errors in by_kind.items():
        worst = max(((spread.max, part) for part, spread in errors.parts.items()), default=(0, ""))[
            1
        ]
        part_label = (
            worst if len(errors.parts) < 2 else f"worst of {len(errors.parts)}; peak: {worst}"
        )
        median = errors.median_of_worst or errors.median  # that of the curve
        rows.append([shared.texts([kind, part_label]), _rounded(median), _rounded(errors.max)])
    return rows


def _rounded(value: float) -> float | None:
    return float(f"{value:.3g}") if math.isfinite(value) else None


def _within_budget(
    worst_first: Iterable[EpisodeResult],
) -> Iterator[tuple[EpisodeResult, Curves]]:
    """Yield each episode with its curves, downsampled or dropped to limit the page's size."""
    used_bytes = 0
    for rank, episode in enumerate(worst_first):
        curves = episode.curves
        if rank >= _DETAILED_EPISODES:
            curves = curves.thinned(_COARSE_POINTS)
        used_bytes += curves.values.nbytes
        yield episode, curves if used_bytes <= _MAX_CURVE_BYTES else Curves()


def _pack_curves(curves: Curves, shared: _SharedValues) -> list[int | str] | None:
    if not curves.values.size:
        return None
    kinds = shared.index((curves.open_loop, curves.one_step))
    return [kinds, curves.rows, curves.stride_rows, b64encode(curves.values.tobytes()).decode()]


def link_to(video: Path, folder: Path) -> str:
    """Return a video's URL from the page's folder, to which it is copied so that both can move."""
    own = folder / "videos" / video.name
    if video.is_file() and video.resolve() != own.resolve():
        with atomic_path(own) as partial:
            shutil.copyfile(video, partial)
    return quote(os.fsencode(f"videos/{video.name}"))

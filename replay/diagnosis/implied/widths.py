"""Rotations whose width is not that of the declared encoding, so that the episode is unreadable."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from replay.conventions.columns import as_table
from replay.conventions.corrections import AnyCorrection, Reencode, Rescale
from replay.core import quaternions
from replay.core.errors import WrongWidth
from replay.diagnosis.comparison import Comparison
from replay.diagnosis.explanation import Explanation, Fault
from replay.diagnosis.hypotheses.rotation_encoding import describe_encoding, encodings_of_width
from replay.diagnosis.search_episode import SearchEpisode, comparison_of

_MOST_COLUMNS = 12
_FLOOR_RAD, _MOST_RADIANS = 5e-3, 7.0
_SAME_FRAME_WEIGHT, _LESS_USUAL = 0.3, 0.06


def any_readable(episode: SearchEpisode) -> SearchEpisode:
    return episode.after(_reencoded(episode, _wrong_widths(episode), 0))


def other_widths(episodes: Sequence[SearchEpisode]) -> list[Comparison]:
    """Return a comparison for each encoding of that width, with how well it fits as its misfit."""
    if not (columns := _wrong_widths(episodes[0])):
        return []
    options = []
    for index in range(len(_encodings(columns[0]))):
        option = _reencoded(episodes[0], columns, index)
        misfit = _misfit(episodes[0].after(option)) + _LESS_USUAL * index
        readable = [episode.after(option) for episode in episodes]
        options.append(comparison_of(readable, presumed=replace(option, misfit=misfit)))
    return options


def _wrong_widths(episode: SearchEpisode) -> list[WrongWidth]:
    columns: list[WrongWidth] = []
    while len(columns) < _MOST_COLUMNS:
        try:
            _ = episode.after(_reencoded(episode, columns, 0)).decoded
            break
        except WrongWidth as error:
            if not _encodings(error):
                raise
            columns.append(error)
    return columns


def _misfit(episode: SearchEpisode) -> float:
    """Compare how far the logged rotations and the joints' turn, which holds in any frame."""
    log = episode.log
    pairs = [(c.logged, c.implied) for c in log.redundant_columns if c.kind == "rotation"]
    implied = log.measure(getattr(log, "by_joints", log.states))
    pairs += [(log.measurements[c], implied[c]) for c in implied if c.kind == "eef_rotation_deg"]
    apart_rad = travel_rad = 0.0
    for pair in pairs:
        logged, expected = (
            quaternions.angle_between_rad(wxyz, np.roll(wxyz, len(wxyz) // 2, axis=0))
            for wxyz in pair
        )
        travel_rad += float(np.nanmean(np.abs(logged - expected)))
        apart_rad += float(np.nanquantile(quaternions.angle_between_rad(*pair), 0.1))
    return float(
        3 * np.log1p(travel_rad / _FLOOR_RAD)
        + _SAME_FRAME_WEIGHT * np.log1p(apart_rad / _FLOOR_RAD)
    )


def _encodings(error: WrongWidth) -> list[str]:
    return encodings_of_width(error.own.stop - error.own.start)


def _reencoded(episode: SearchEpisode, columns: Sequence[WrongWidth], index: int) -> Explanation:
    """Return faults that read each column as the encoding of its width at that index."""
    faults, record = [], episode.cache.loader.read_corrected(episode.declared.entry)
    for error in columns:
        stored_as = _encodings(error)[min(index, len(_encodings(error)) - 1)]
        names = (f"{error.column}[{error.own.start}:{error.own.stop}]",)
        corrections: list[AnyCorrection] = [
            Reencode(columns=names, stored_as=stored_as, to=error.encoding)
        ]
        description = describe_encoding(stored_as)
        if np.abs(as_table(record, error.column)[:, error.own]).max(initial=0) > _MOST_RADIANS:
            corrections.insert(0, Rescale(columns=names, scale=np.pi / 180))
            description += " in degrees"
        description += f", where {describe_encoding(error.encoding)} are declared"
        faults.append(
            Fault(
                "rotation_encoding", f"'{error.column}'", description, "converted", (*corrections,)
            )
        )
    return Explanation(tuple(faults))

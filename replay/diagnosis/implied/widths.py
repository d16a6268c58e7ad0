"""Rotations whose width is not that of the declared encoding, so that the episode is unreadable."""

from collections.abc import Iterator, Sequence

import numpy as np

from replay.conventions import rotations
from replay.conventions.corrections import Reencode
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.core.errors import WrongWidth
from replay.diagnosis.explanation import Explanation, Fault, single
from replay.diagnosis.implied.by_backend import diagnosis_for
from replay.diagnosis.implied.search_episode import SearchEpisode
from replay.diagnosis.matching.orientations import describe_encoding

_MOST_WIDTHS = 12
_NEAR_RAD = np.radians(0.5)


def other_widths(episode: SearchEpisode) -> list[Explanation]:
    """Return the re-encodings that fit the log. If there is a second fault, several may fit."""
    if not (columns := _wrong_widths(episode)):
        return [Explanation()]
    options = [_reencoded(columns, encoding) for encoding in _encodings(columns[0])]
    read = sorted(
        ((episode.after(option), option) for option in options), key=lambda p: _apart_rad(p[0])
    )
    if _apart_rad(read[0][0]) < _NEAR_RAD:
        return [read[0][1]]
    fitting = [option for corrected, option in read if _travel_apart_rad(corrected) < _NEAR_RAD]
    if not fitting:
        has_right_first_rotations = diagnosis_for(
            read[0][0].decoded.setup
        ).has_right_first_rotations
        fitting = [option for corrected, option in read if has_right_first_rotations(corrected)]
    return fitting or [read[0][1]]


def _wrong_widths(episode: SearchEpisode) -> list[WrongWidth]:
    """Return the error of each rotation that has the width of another encoding."""
    columns: list[WrongWidth] = []
    while len(columns) < _MOST_WIDTHS:
        try:
            _ = episode.after(_reencoded(columns, None)).decoded
            break
        except WrongWidth as error:
            if not _encodings(error):
                raise
            columns.append(error)
    return columns


def _logged_and_implied(episode: SearchEpisode) -> Iterator[tuple[Floats, Floats]]:
    """Yield each logged rotation, with the one that the states or the joints imply."""
    log = episode.log
    yield from (
        (column.logged, column.implied)
        for column in log.redundant_columns
        if column.kind == "rotation"
    )
    implied = log.measure(diagnosis_for(episode.decoded.setup).states_from_joints(log))
    yield from ((log.measurements[c], implied[c]) for c in implied if c.kind == "eef_rotation_deg")


def _apart_rad(episode: SearchEpisode) -> float:
    pairs = _logged_and_implied(episode)
    return sum(float(np.nanmean(quaternions.angle_between_rad(*pair))) for pair in pairs)


def _travel_apart_rad(episode: SearchEpisode) -> float:
    """Compare the angles rotated in half an episode, which do not depend on the frame."""
    total_rad = 0.0
    for pair in _logged_and_implied(episode):
        logged_rad, implied_rad = (
            quaternions.angle_between_rad(wxyz, np.roll(wxyz, len(wxyz) // 2, axis=0))
            for wxyz in pair
        )
        total_rad += float(np.nanmean(np.abs(logged_rad - implied_rad)))
    return total_rad


def _encodings(error: WrongWidth) -> list[str]:
    width = error.own.stop - error.own.start
    return [name for name in rotations.ENCODINGS if rotations.width_of(name) == width]


def _reencoded(columns: Sequence[WrongWidth], encoding: str | None) -> Explanation:
    """Return faults that read each column as `encoding`, or else as the first of its width."""
    total = Explanation()
    for error in columns:
        stored_as = encoding if encoding in _encodings(error) else _encodings(error)[0]
        name = f"{error.column}[{error.own.start}:{error.own.stop}]"
        declared = describe_encoding(error.encoding)
        description = f"{describe_encoding(str(stored_as))}, where {declared} are declared"
        correction = Reencode(columns=(name,), stored_as=str(stored_as), to=error.encoding)
        total += single(
            Fault("rotation_encoding", f"'{error.column}'", description, "converted", (correction,))
        )
    return total

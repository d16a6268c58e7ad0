"""Logged rotations that have another encoding's width, so that nothing can be read as declared."""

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
from replay.diagnosis.matching.orientations import encoding_words

_MOST_WIDTHS = 12
_NEAR_RAD = np.radians(0.5)


def other_widths(specimen: SearchEpisode) -> list[Explanation]:
    """The readings that fit. A second fault can leave several."""
    if not (columns := _wrong_widths(specimen)):
        return [Explanation()]
    options = [_reencoded(columns, encoding) for encoding in _encodings(columns[0])]
    read = sorted(((specimen.after(own), own) for own in options), key=lambda p: _apart_rad(p[0]))
    if _apart_rad(read[0][0]) < _NEAR_RAD:
        return [read[0][1]]
    fitting = [own for each, own in read if _turns_apart_rad(each) < _NEAR_RAD]
    if not fitting:
        starts_turned_right = diagnosis_for(read[0][0].episode.setup).starts_turned_right
        fitting = [own for each, own in read if starts_turned_right(each)]
    return fitting or [read[0][1]]


def _wrong_widths(specimen: SearchEpisode) -> list[WrongWidth]:
    columns: list[WrongWidth] = []
    while len(columns) < _MOST_WIDTHS:
        try:
            _ = specimen.after(_reencoded(columns, None)).episode
            break
        except WrongWidth as error:
            if not _encodings(error):
                raise
            columns.append(error)
    return columns


def _logged_and_implied(specimen: SearchEpisode) -> Iterator[tuple[Floats, Floats]]:
    """By the states or the joints."""
    log = specimen.log
    yield from (
        (own.logged, own.implied) for own in log.redundant_columns if own.kind == "rotation"
    )
    implied = log.measure(diagnosis_for(specimen.episode.setup).states_from_joints(log))
    yield from ((log.measurements[c], implied[c]) for c in implied if c.kind == "eef_rotation_deg")


def _apart_rad(specimen: SearchEpisode) -> float:
    pairs = _logged_and_implied(specimen)
    return sum(float(np.nanmean(quaternions.angle_between_rad(*pair))) for pair in pairs)


def _turns_apart_rad(specimen: SearchEpisode) -> float:
    """By how far each has turned in half an episode, which is the same in every frame."""
    total_rad = 0.0
    for pair in _logged_and_implied(specimen):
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
    total = Explanation()
    for error in columns:
        own = encoding if encoding in _encodings(error) else _encodings(error)[0]
        name = f"{error.column}[{error.own.start}:{error.own.stop}]"
        words = f"{encoding_words(str(own))}, where {encoding_words(error.encoding)} are declared"
        correction = Reencode(columns=(name,), stored_as=str(own), to=error.encoding)
        total += single(
            Fault("rotation_encoding", f"'{error.column}'", words, "converted", (correction,))
        )
    return total

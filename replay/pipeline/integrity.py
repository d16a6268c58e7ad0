"""The step that checks a decoded episode without any model, and lists the columns left over."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from replay.backends.registry import backend_of
from replay.checks.motion import check_motion, check_wraps
from replay.checks.without_model import check_without_model
from replay.conventions.columns import as_table, is_numeric
from replay.core.arrays import Floats
from replay.core.episode import Episode
from replay.core.errors import Unreadable
from replay.core.findings import Finding, ValueWarning, WarningKind
from replay.formats.base import Record


def with_integrity_checks(episode: Episode, record: Record, action_column: str) -> Episode:
    results = [
        *check_without_model(episode.model_free, episode.setup.rate_hz),
        *check_motion(episode),
        *check_wraps(dict(_stored_angles_rad(episode, record, action_column))),
        *_bad_rewards(record),
    ]
    notes = [f"{link}: it is a link, which is not followed" for link in record.links]
    if episode.other_columns:
        notes.append(f"{', '.join(episode.other_columns)}: not compared with anything")
    return replace(
        episode,
        unchecked=(*episode.unchecked, *notes),
        consistency_errors=tuple(result for result in results if isinstance(result, Finding)),
        warnings=tuple(result for result in results if isinstance(result, ValueWarning)),
    )


def _stored_angles_rad(
    episode: Episode, record: Record, action_column: str
) -> Iterator[tuple[str, Floats]]:
    """Yield each rotation that is stored as three angles."""
    commands = (c for c in episode.model_free.commands.values() if not c.was_velocity)
    origins = [signal.origin for signal in (*episode.signals, *commands)]
    if action_column in record.columns:
        origins += [o for _, o in backend_of(episode.setup).action_origins(episode, action_column)]
    for origin in filter(None, origins):
        if str(origin.encoding).startswith(("euler", "axis_angle")):
            angles = as_table(record, origin.column)[:, origin.start : origin.stop]
            yield f"{origin.column}[{origin.start}:{origin.stop}]", origin.scale * angles


def _bad_rewards(record: Record) -> Iterator[ValueWarning]:
    for name in (name for name in record.columns if "reward" in name.lower()):
        try:
            is_bad = is_numeric(record, name) and not np.isfinite(record.columns[name]).all()
        except Unreadable:
            is_bad = True
        if is_bad:
            yield ValueWarning(WarningKind.REWARDS, f"'{name}' is not a finite number on every row")

"""The step that applies a convention's corrections to a stored record."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from replay.backends.registry import make_log
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.corrections import WHERE_MISMATCHED, AnyCorrection, FromTool
from replay.core import quaternions
from replay.core.episode import Episode
from replay.core.errors import Unverifiable, choices_hint
from replay.core.poses import Poses
from replay.core.quantity import Quantity
from replay.formats.base import Record


def corrections_for(
    corrections: Iterable[AnyCorrection], ids: Iterable[str], is_mismatched: bool
) -> Iterator[AnyCorrection]:
    """Yield the corrections that apply to an episode that has any of `ids`."""
    for correction in corrections:
        scope = correction.episodes
        if isinstance(scope, str):
            if scope != WHERE_MISMATCHED or is_mismatched:
                yield correction
        elif any(name in scope for name in ids):
            yield correction


def apply_corrections(
    record: Record, corrections: Iterable[AnyCorrection], decode: Callable[[Record], Episode[Any]]
) -> CorrectedRecord:
    """Apply corrections in order. One that is relative to a tool gets its pose from the model."""
    corrected = CorrectedRecord(record)
    for correction in corrections:
        if isinstance(correction, FromTool):
            episode = decode(corrected.record(is_cut=False))
            correction.apply_at(
                corrected, _tool_poses(episode, correction.tool, correction.observed)
            )
        else:
            correction.apply(corrected)
    return corrected


def _tool_poses(episode: Episode[Any], frame: str, is_observed: bool) -> Poses:
    """Return a tool's poses, from the logged states or joints.

    With `is_observed` they come from the observations instead, which can lag behind the states.
    """
    states = make_log(episode).states
    if frame not in states.layout.frames:
        hint = choices_hint(frame, states.layout.frames)
        raise Unverifiable(f"A correction names the tool '{frame}', which is not known. {hint}")
    poses, hand = states.poses(frame), frame.removesuffix("_site")
    if not is_observed:
        return poses
    signals = {signal.quantity: signal.values for signal in reversed(episode.signals)}
    position_m, wxyz = (signals.get(Quantity(kind=k, of=hand)) for k in ("position", "rotation"))
    if position_m is None or wxyz is None or len(wxyz) < len(episode.actions):
        raise Unverifiable(f"A correction asks for the observed pose of {hand}, and there is none.")
    rows = min(len(wxyz), len(poses.position_m))
    in_hand = quaternions.multiply(quaternions.inverse(states.rotation_wxyz(hand)), poses[1])
    return Poses(position_m[:rows], quaternions.multiply(wxyz[:rows], in_hand[:rows]))

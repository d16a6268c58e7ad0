"""Rotations in another encoding, such as Euler angles, or quaternions in the other order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from replay.conventions import rotations
from replay.conventions.corrections import AnyCorrection, Reencode, Rescale
from replay.diagnosis.comparison import Comparison, Proposal, cells_in
from replay.diagnosis.explanation import Fault
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.parts import Part, cells_of, decoded, names_of
from replay.diagnosis.search_episode import SearchEpisode

_QUATERNIONS = {"wxyz", "xyzw"}
_USUAL = ("euler_angles_rpy", "euler_angles_rpy_moving", "euler_angles_ypr", "axis_angle")
_MOST_RADIANS = 7.0


def describe_encoding(encoding: str) -> str:
    if encoding in _QUATERNIONS:
        return f"quaternions in {encoding} order"
    if encoding.startswith("euler"):
        axes = "moving" if encoding.endswith("moving") else "fixed"
        return f"Euler angles ({encoding.split('_')[2]}, about {axes} axes)"
    if encoding.startswith("rotation_6d"):
        return f"a matrix's first two {encoding.rpartition('_')[2]}"
    return {"axis_angle": "axis-angle vectors", "matrix": "matrices"}[encoding]


def _instead(stored_as: str, declared: str) -> str:
    return f"{describe_encoding(stored_as)}, where {describe_encoding(declared)} are declared"


def encodings_of_width(width: int) -> list[str]:
    """Return the encodings, the usual ones first."""
    fitting = (name for name in rotations.ENCODINGS if rotations.width_of(name) == width)
    return sorted(fitting, key=lambda name: name not in _USUAL)


class RotationEncoding(Hypothesis):
    kind = "rotation_encoding"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        wrong = list(filter(comparison.is_wrong, comparison.of_kind("rotation")))
        for declared in dict.fromkeys(part.encoding for part in wrong):
            parts = [part for part in wrong if part.encoding == declared]
            width = len(parts[0].cells)
            # The inverse of a matrix is its transpose, which is another encoding already.
            options = [(name, False) for name in encodings_of_width(width) if name != declared]
            options += [
                (name, True)
                for name in (declared, *_QUATERNIONS)
                if width < 6 and rotations.width_of(name) == width
            ]
            for stored_as, invert in dict.fromkeys(options):
                if width > 3 or self._is_worth_a_try(comparison, parts, stored_as):
                    yield self._reencoded(comparison, parts, stored_as, invert)
        turns = comparison.of_kind("turn")
        if any(map(comparison.is_wrong, turns)):
            for stored_as in encodings_of_width(3):
                if stored_as != "axis_angle" and self._is_worth_a_try(comparison, turns, stored_as):
                    yield self._reencoded(comparison, turns, stored_as, False)

    def from_replay(self, episode: SearchEpisode) -> Iterator[Fault]:
        """Propose the other order for a tool's quaternion that no joints can be held against."""
        signals = episode.decoded.signals
        if episode.decoded.states is not None or any(
            s.quantity.kind.startswith("joint") and "gripper" not in s.quantity.of for s in signals
        ):
            return
        origins = [s.origin for s in signals if s.origin and s.origin.encoding in _QUATERNIONS]
        if origins and (declared := origins[0].encoding) and not episode.corrected_by.faults:
            (other,) = _QUATERNIONS - {declared}
            names = tuple(names_of(cells_of(origin))[0] for origin in origins)
            subject = ", ".join(dict.fromkeys(f"'{origin.column}'" for origin in origins))
            change = Reencode(columns=names, stored_as=other, to=declared)
            yield Fault(
                "quaternion_order", subject, _instead(other, declared), "converted", (change,)
            )

    def _is_worth_a_try(self, comparison: Comparison, parts: Sequence[Part], name: str) -> bool:
        """Return whether three angles are usual ones, or fit better, since there are many kinds."""
        if name in _USUAL:
            return True
        part = parts[0]
        stored = comparison.stored[part]
        if part.kind == "rotation":
            return bool(
                comparison.misfits[part].sum()
                > 1 + replace(part, encoding=name).misfit(stored, comparison.rows).sum()
            )
        wxyz = np.nan_to_num(decoded(part.rad_per_unit * stored, name), nan=0.5)
        turns = rotations.encode(wxyz, "axis_angle") / part.rad_per_unit + 0 * stored
        return bool(comparison.gain(part, turns).sum() > 1)

    def _reencoded(
        self, comparison: Comparison, parts: Sequence[Part], stored_as: str, invert: bool
    ) -> Proposal:
        declared, names = parts[0].encoding or "axis_angle", tuple(p.names[0] for p in parts)
        change: AnyCorrection = Reencode(
            columns=names, stored_as=stored_as, to=declared, invert=invert
        )
        corrections, unit = [change], parts[0].rad_per_unit
        description = _instead(stored_as, declared)
        if invert:
            description = "inverse rotations" + (
                "" if stored_as == declared else f", as {description}"
            )
        if parts[0].kind == "turn":
            corrections = [
                Rescale(columns=names, scale=unit),
                change,
                Rescale(columns=names, scale=1 / unit),
            ]
        elif (
            len(parts[0].cells) == 3
            and np.nanmax(np.abs(comparison.stored[parts[0]])) > _MOST_RADIANS
        ):
            corrections.insert(0, Rescale(columns=names, scale=np.pi / 180))
            description += ", and in degrees"
        is_order = {stored_as, declared} == _QUATERNIONS and not invert
        is_usual = stored_as in _USUAL or not stored_as.startswith("euler")
        return comparison.propose(
            "quaternion_order" if is_order else self.kind,
            cells_in(parts),
            description,
            "converted",
            corrections,
            penalty=0.6 if is_order else 0.7 if is_usual and not invert else 0.9,
        )

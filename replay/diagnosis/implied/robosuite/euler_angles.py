"""Rotation deltas that were stored as Euler angles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from replay.conventions import rotations
from replay.conventions.corrections import Reencode, Rescale
from replay.core import quaternions
from replay.core.arrays import Floats
from replay.diagnosis.explanation import ACTIONS, Fault
from replay.diagnosis.matching.orientations import describe_encoding, encoding_penalty
from replay.diagnosis.matching.problem import MatchProblem, StoredForm


@dataclass(frozen=True, eq=False)
class EulerEncoding:
    """One way in which the rotation deltas may be Euler angles: an encoding and its units."""

    names: tuple[str, ...]
    dims: list[list[int]]  # by arm
    encoding: str
    rad_per_stored: float
    rad_per_action: float

    @property
    def fault(self) -> Fault:
        before, after = self.rad_per_stored, 1 / self.rad_per_action
        corrections: list[Rescale | Reencode] = []
        if before != 1:
            corrections.append(Rescale(columns=self.names, scale=before))
        corrections.append(Reencode(columns=self.names, stored_as=self.encoding, to="axis_angle"))
        if after != 1:
            corrections.append(Rescale(columns=self.names, scale=after))
        description = (
            f"{describe_encoding(self.encoding)} in their rotation, and not axis-angle vectors"
        )
        penalty = encoding_penalty(self.encoding)
        return Fault(
            "rotation_encoding",
            ACTIONS,
            description,
            "converted",
            tuple(corrections),
            penalty=penalty,
        )

    def as_form(self, deltas: Floats) -> StoredForm:
        """Return the form that holds the implied deltas as such angles."""

        def encoded(vectors: Floats) -> Floats:
            wxyz = quaternions.from_rotation_vector(self.rad_per_action * vectors)
            return rotations.encode(wxyz, self.encoding) / self.rad_per_stored

        size = np.ones(deltas.shape[1])
        size[self.dims] = self.rad_per_action / self.rad_per_stored
        form = StoredForm.fixed(self._changed(deltas, encoded), self.fault)
        return replace(form, is_near_declared=True, size=size)

    def decoded(self, stored: Floats) -> Floats:
        """Return the stored actions with their angles converted to axis-angle deltas."""

        def vectors(angles: Floats) -> Floats:
            wxyz = rotations.decode(self.rad_per_stored * angles, self.encoding)
            return rotations.encode(wxyz, "axis_angle") / self.rad_per_action

        return self._changed(stored, vectors)

    def _changed(self, table: Floats, change: Callable[[Floats], Floats]) -> Floats:
        table = table.copy()
        for dims in self.dims:
            cells = np.ix_(np.isfinite(table[:, dims]).all(axis=1), dims)
            table[cells] = change(table[cells])
        return table


def euler_encodings(problem: MatchProblem, rad_per_action: float) -> Iterator[EulerEncoding]:
    """Yield each Euler encoding in each likely unit."""
    if not (
        rotation_dims := [block.dims for block in problem.blocks if block.kind == "rotation_delta"]
    ):
        return
    names = tuple(problem.names(dims)[0] for dims in rotation_dims)
    eulers = [name for name in rotations.ENCODINGS if name.startswith("euler")]
    # A converter may have scaled to radians and back, not scaled at all, or left radians.
    units = (rad_per_action, rad_per_action), (1, 1), (1, rad_per_action)
    for encoding, unit_pair in product(eulers, units):
        yield EulerEncoding(names, rotation_dims, encoding, *unit_pair)

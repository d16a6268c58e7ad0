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
from replay.diagnosis.matching.orientations import encoding_price, encoding_words
from replay.diagnosis.matching.problem import Form, View


@dataclass(frozen=True, eq=False)
class EulerReading:
    names: tuple[str, ...]
    places: list[list[int]]  # by arm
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
        words = f"{encoding_words(self.encoding)} in their rotation, and not axis-angle vectors"
        price = encoding_price(self.encoding)
        return Fault(
            "rotation_encoding", ACTIONS, words, "converted", tuple(corrections), price=price
        )

    def as_form(self, deltas: Floats) -> Form:
        def encoded(own: Floats) -> Floats:
            wxyz = quaternions.from_rotation_vector(self.rad_per_action * own)
            return rotations.encode(wxyz, self.encoding) / self.rad_per_stored

        size = np.ones(deltas.shape[1])
        size[self.places] = self.rad_per_action / self.rad_per_stored
        form = Form.fixed(self._changed(deltas, encoded), self.fault)
        return replace(form, is_slight=True, size=size)

    def decoded(self, stored: Floats) -> Floats:
        def vectors(own: Floats) -> Floats:
            wxyz = rotations.decode(self.rad_per_stored * own, self.encoding)
            return rotations.encode(wxyz, "axis_angle") / self.rad_per_action

        return self._changed(stored, vectors)

    def _changed(self, table: Floats, change: Callable[[Floats], Floats]) -> Floats:
        table = table.copy()
        for places in self.places:
            cells = np.ix_(np.isfinite(table[:, places]).all(axis=1), places)
            table[cells] = change(table[cells])
        return table


def euler_readings(view: View, rad_per_action: float) -> Iterator[EulerReading]:
    if not (turns := [block.places for block in view.blocks if block.kind == "rotation_delta"]):
        return
    names = tuple(view.names(places)[0] for places in turns)
    eulers = [name for name in rotations.ENCODINGS if name.startswith("euler")]
    # A converter may have scaled to radians and back, not scaled at all, or left radians.
    units = (rad_per_action, rad_per_action), (1, 1), (1, rad_per_action)
    for encoding, own in product(eulers, units):
        yield EulerReading(names, turns, encoding, *own)

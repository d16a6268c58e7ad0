"""Deltas where targets are declared, or the reverse, in all columns or in some."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from replay.conventions.corrections import Accumulate, AddState, state_as_vectors
from replay.core import quaternions
from replay.core.arrays import Flags, Floats
from replay.diagnosis.comparison import Comparison, Proposal
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.parts import Part, cells_of, decoded, joined, names_of

_LONGEST_CHUNK = 100
_LEAST_GAIN = 0.05

Masks = dict[Part, Flags]  # which numbers of each part have the fault


class Deltas(Hypothesis):
    kind = "absolute_vs_delta"

    def from_values(self, comparison: Comparison) -> Iterator[Proposal]:
        plain = [
            part for part in comparison.parts if part.kind != "rotation" and part.added is None
        ]
        if not any(map(comparison.is_wrong, plain)):
            return
        if parts := [part for part in plain if part.state]:
            turns_twice = any(part.state and part.state.encoding for part in parts)
            for keys in [{}, *([{"past_half_turn": True}] if turns_twice else [])]:
                yield from self._from_state(comparison, parts, keys)
        if targets := [p for p in parts if not p.is_delta and p.kind not in ("move", "turn")]:
            yield from self._from_state(comparison, targets, {"do": "add_first_state"})
            if every := _chunk_length(comparison, targets):
                yield from self._from_state(
                    comparison, targets, {"do": "add_first_state", "every": every}
                )
            yield from self._from_state(
                comparison, targets, {"do": "add_first_state"}, is_summed=True
            )
        for masks in _usual_masks(
            [p for p in plain if p.kind in ("joints", "gripper") and not p.is_delta]
        ):
            yield self._proposal(comparison, masks, {}, {}, is_summed=True)

    def _from_state(
        self,
        comparison: Comparison,
        parts: list[Part],
        keys: dict[str, Any],
        is_summed: bool = False,
    ) -> Iterator[Proposal]:
        """Propose that a state was subtracted: from the arms, from all, or where that fits."""
        added = {part: _state(comparison, part, keys) for part in parts}
        options = list(_usual_masks(parts))
        if not is_summed:
            gains = {p: comparison.gain(p, comparison.stored[p] + added[p]) for p in parts}
            # Where the state is about zero nothing shows, so a number follows its neighbour.
            options.append({part: _bridged(gains[part]) for part in parts})
        seen = []
        for masks in options:
            flags = np.concatenate(
                [masks.get(p, np.zeros(len(p.cells), bool)) for p in parts]
            ).tolist()
            if any(flags) and flags not in seen:
                seen.append(flags)
                extra = 0.3 if masks is options[-1] and not is_summed else 0
                proposal = self._proposal(comparison, masks, added, keys, is_summed)
                yield proposal._replace(
                    fault=replace(proposal.fault, penalty=proposal.fault.penalty + extra)
                )

    def _proposal(
        self,
        comparison: Comparison,
        masks: Masks,
        added: dict[Part, Floats],
        keys: dict[str, Any],
        is_summed: bool,
    ) -> Proposal:
        cells = [p.cells[i] for p, mask in masks.items() for i in np.flatnonzero(mask)]
        last, parts = [], {}
        for part, mask in masks.items() if added else ():
            assert part.state is not None
            if mask.any():
                indices, state = np.flatnonzero(mask), cells_of(part.state)
                stated = {
                    "columns": names_of(part.cells[i] for i in indices),
                    **_keys_for(part, keys),
                }
                is_rotation = len(state) != len(mask)
                stated["state"] = names_of(state if is_rotation else (state[i] for i in indices))
                last.append(AddState.model_validate(stated))
                parts[part] = replace(part, added=np.where(mask, added[part], 0))
        first = next(iter(masks))
        description, fix = _words(first, keys, is_summed)
        if any(not mask.all() for part, mask in masks.items() if not part.gripper):
            description += f", in {', '.join(names_of(cells))}"
        if added and not keys and not is_summed:
            for part in comparison.of_kind("rotation"):
                if turned := _from_rotation(comparison, part):
                    parts[part] = turned
                    state_names = names_of(cells_of(part.state)) if part.state else ()
                    last.append(
                        AddState.model_validate(
                            _keys_for(part, keys)
                            | {
                                "columns": part.names,
                                "state": state_names,
                                "encoding": part.encoding,
                            }
                        )
                    )
        summing = [Accumulate(columns=names_of(cells))] if is_summed else []
        penalty = 1.0 if not keys and not is_summed else 1.1 + 0.05 * len(keys)
        return comparison.propose(
            self.kind,
            cells,
            description,
            fix,
            summing,
            parts,
            last_corrections=last,
            penalty=penalty,
        )


def _words(part: Part, keys: dict[str, Any], is_summed: bool) -> tuple[str, str]:
    if is_summed:
        return "changes from the row before, where targets are declared", "summed"
    if part.is_delta:
        return "targets, where deltas are declared", "converted to deltas"
    if part.kind in ("move", "turn"):
        return "deltas from which the state was subtracted once more", "added to the state"
    start = "the first state" if "do" in keys else "the state"
    start += f" of every {keys['every']} rows" if "every" in keys else ""
    return f"deltas from {start}, where targets are declared", "added to that state"


def _usual_masks(parts: Sequence[Part]) -> Iterator[Masks]:
    """Yield the arms without their grippers, and with them."""
    arms = [part for part in parts if not part.gripper]
    for group in dict.fromkeys([tuple(arms), tuple(parts)] if arms else ()):
        yield {part: np.ones(len(part.cells), bool) for part in group}


def _bridged(gains: Floats) -> Flags:
    clear = np.flatnonzero(np.abs(gains) > _LEAST_GAIN)
    if not len(clear):
        return np.zeros(len(gains), bool)
    return gains[clear[np.abs(clear[:, None] - np.arange(len(gains))).argmin(axis=0)]] > 0


def _keys_for(part: Part, keys: dict[str, Any]) -> dict[str, Any]:
    encoding = part.state and part.state.encoding
    if part.kind == "turn" and encoding not in (None, "axis_angle"):
        return keys | {"state_encoding": encoding}
    own = {key: value for key, value in keys.items() if key != "past_half_turn"}
    return own | ({"do": "subtract_state"} if part.is_delta else {})


def _state(comparison: Comparison, part: Part, keys: dict[str, Any]) -> Floats:
    """Return what the correction with those keys adds on each row."""
    assert part.state is not None
    keys, names, tables = _keys_for(part, keys), names_of(cells_of(part.state)), []
    for record in comparison.records:
        state = record.read(names)
        if "state_encoding" in keys:
            state = state_as_vectors(state, keys["state_encoding"], "past_half_turn" in keys)
        every = keys.get("every", len(state) if keys.get("do") == "add_first_state" else 1)
        tables.append(state[np.arange(len(state)) // every * every])
    return joined(tables, comparison.lengths) * (-1 if part.is_delta else 1)


def _chunk_length(comparison: Comparison, parts: Sequence[Part]) -> int:
    """Return the number of rows after which the deltas count from a new state, or else 0."""
    arms, rows = [part for part in parts if not part.gripper], comparison.rows
    if not arms or comparison.found:
        return 0
    states = np.hstack([_state(comparison, part, {}) for part in arms])
    missing = np.hstack([part.wanted(rows) - comparison.stored[part][rows] for part in arms])
    counts = joined(
        [np.arange(n, dtype=float)[:, None] for n in comparison.lengths], comparison.lengths
    )
    within = np.nan_to_num(counts[rows, 0]).astype(int)
    lengths = range(1, min(_LONGEST_CHUNK, max(comparison.lengths) - 1) + 1)
    errors = [np.nansum(np.abs(missing - states[rows - within % n]) ** 0.5) for n in lengths]
    return int(best) + 1 if errors and (best := np.argmin(errors)) else 0


def _from_rotation(comparison: Comparison, part: Part) -> Part | None:
    """Return a commanded rotation's part as a delta from the state, if that fits better."""
    if part.state is None or part.state.encoding != part.encoding or part.is_delta:
        return None
    state = decoded(comparison.read(cells_of(part.state)), part.encoding)
    other = replace(part, implied=quaternions.multiply(part.implied, quaternions.inverse(state)))
    is_better = other.misfit(comparison.stored[part], comparison.rows) < comparison.misfits[part]
    return other if is_better.all() else None

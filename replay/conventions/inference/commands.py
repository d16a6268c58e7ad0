"""Whether the commands of a part are targets, deltas or velocities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from replay.conventions.inference import names
from replay.conventions.inference.following import Relation, Relations, correlate, steps_of
from replay.conventions.inference.pairing import STRONG
from replay.conventions.inference.slots import Slot, table_of
from replay.conventions.inference.tools import ToolSlots
from replay.core import quaternions
from replay.core.response import DELTA_GAINS, SOUND_GAINS

_CLEAR = 0.5  # a correlation
_IDLE_SHARE = 0.2
_LEAST_PLAIN_GAIN = 0.1  # a delta of which a servo covers less is probably normalised
_SAME_ROTATION_RAD = 0.35


class CommandForm(NamedTuple):
    """How commands are stored."""

    name: str  # "target", "delta" or "velocity"
    basis: str  # what showed it
    scale: float = 1.0  # to the state's unit. Only a normalised rate has another than 1.

    @property
    def fields(self) -> dict[str, Any]:
        return {"is_delta": self.name == "delta", "is_velocity": self.name == "velocity"}


def stated_form(command: Slot) -> CommandForm | None:
    """Return the form that modality.json gives. Its default holds for an arm's targets only."""
    part, words = command.part, command.words
    if part is None or names.proposes_velocity(words):  # which its schema has no word for
        return None
    if not part.states_absolute and (command.role != "joint" or names.proposes_delta(words)):
        return None
    return CommandForm("delta" if part.is_delta else "target", "modality.json")


def form_of(pairs: Sequence[tuple[Slot, Slot]], relations: Relations) -> CommandForm:
    """Return the one form of a part's commands, from pairs of a command and its state."""
    each = [relations.between(command, state) for command, state in pairs]
    return stated_form(pairs[0][0]) or _form_by_numbers(each, pairs[0][0].words, relations.rate_hz)


def arm_forms(
    arms: Sequence[Sequence[tuple[Slot, Slot]]], relations: Relations
) -> list[CommandForm]:
    """Return each arm's form. One that hardly moves is taken to be commanded as the busiest is."""
    travels = [max(state.span for _, state in pairs) for pairs in arms]
    busiest = form_of(arms[int(np.argmax(travels))], relations) if arms else None
    return [
        stated_form(pairs[0][0]) or busiest
        if busiest and travel < _IDLE_SHARE * max(travels)
        else form_of(pairs, relations)
        for pairs, travel in zip(arms, travels, strict=True)
    ]


def _form_by_numbers(each: Sequence[Relation], words: str, rate_hz: float) -> CommandForm:
    is_velocity = names.proposes_velocity(words)
    clear = [relation for relation in each if relation.strength > _CLEAR]
    rates = [
        relation
        for relation in clear
        if relation.is_rate and (relation.strength > STRONG or not relation.is_near)
    ]
    if not clear:
        proposed = "velocity" if is_velocity else "delta" if names.proposes_delta(words) else ""
        return CommandForm(proposed or "target", "its name" if proposed else "its name or place")
    correlation = np.median([relation.strength for relation in clear])
    basis = f"a correlation of {correlation:.2f}"
    if len(rates) <= len(clear) / 2 and not (rates and is_velocity):
        return CommandForm("target", basis)
    gains = [abs(relation.rate_gain) for relation in rates]
    gain = float(np.median(gains))
    if SOUND_GAINS[0] < gain * rate_hz < SOUND_GAINS[1] and not names.proposes_delta(words):
        return CommandForm("velocity", basis)
    if is_velocity:
        return CommandForm("velocity", basis, float(f"{gain * rate_hz:.3g}"))
    is_plain = _LEAST_PLAIN_GAIN < gain < DELTA_GAINS[1]
    return CommandForm("delta", basis, 1.0 if is_plain else float(f"{max(gains):.2g}"))


def is_named_alike(command: Slot, state: Slot) -> bool:
    """Return whether a command has its state's name, or lies in a part of the same name."""
    if command.part and state.part:
        return command.part.name == state.part.name
    return bool(command.name) and names.identity(command.name) == names.identity(state.name)


def position_form(asked: ToolSlots, logged: ToolSlots, relations: Relations) -> CommandForm | None:
    """Return the form of a tool's commanded position, or None if the tool does not follow it."""
    if not asked.position or not logged.position:
        return None
    pairs = list(zip(asked.position, logged.position, strict=True))
    each = [relations.between(command, state) for command, state in pairs]
    form = form_of(pairs, relations)
    follows = np.median([relation.strength for relation in each]) > _CLEAR
    is_near = sum(relation.is_near for relation in each) > 1
    # Unless it is declared, a target that is far off may be in another frame, and so may a delta.
    is_standard = stated_form(pairs[0][0]) or (is_named_alike(*pairs[0]) and follows)
    return form if is_standard or is_near or (follows and form.name != "target") else None


def rotation_form(
    asked: ToolSlots, logged: ToolSlots, position: CommandForm | None, rate_hz: float
) -> CommandForm | None:
    """Return the form of a tool's commanded rotation, or None if the tool does not follow it."""
    if not asked.rotation or not logged.rotation:
        return None
    if stated := stated_form(asked.rotation[0]):
        return stated
    logged_wxyz = logged.rotations_wxyz(logged.encodings[0])
    is_alike = len(asked.rotation) == len(logged.rotation)
    asked_wxyz = asked.rotations_wxyz((logged if is_alike else asked).encodings[0])
    apart_rad = np.nan_to_num(quaternions.angle_between_rad(asked_wxyz, logged_wxyz), nan=np.pi)
    if position is None or position.name == "target":
        is_standard = position is not None and is_named_alike(asked.rotation[0], logged.rotation[0])
        is_near = np.median(apart_rad) < _SAME_ROTATION_RAD
        return CommandForm("target", "its values") if is_near or is_standard else None
    rates = table_of(asked.rotation)
    if len(asked.rotation) > 3:
        rates = quaternions.turn_between_rad(np.array([1.0, 0, 0, 0]), asked_wxyz)
    turns_rad = np.nan_to_num(quaternions.turn_between_rad(logged_wxyz[:-1], logged_wxyz[1:]))
    correlations, gains = correlate(
        np.nan_to_num(rates[:-1]), turns_rad, asked.rotation[0].episode_ends, rate_hz
    )
    moves = steps_of(rates).any(axis=0)
    each = [Relation(0, correlations[i, i], gains[i, i], False) for i in np.flatnonzero(moves)]
    if not each or min(relation.as_rate for relation in each) < STRONG:
        return None
    return _form_by_numbers(each, asked.rotation[0].words, rate_hz)

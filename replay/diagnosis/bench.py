"""Replaying the sampled episodes under an explanation."""

from contextlib import suppress
from dataclasses import dataclass, replace

from replay.assessment import Assessment
from replay.conventions.sheet import Sheet
from replay.diagnosis.explanation import ACTIONS, Explanation
from replay.errors import Unreadable
from replay.inputs import Reading
from replay.readers.dataset import Entry
from replay.report.model import EpisodeResult
from replay.running.job import Job

LONGEST_ROWS = 800
FEWEST_ROWS = 10  # in a search. On fewer, some fit passes whatever the actions are.
# What an episode costs before its first step. Hidden state takes long to fit to wrong actions.
_OVERHEAD_STEPS = {False: 30, True: 130}


@dataclass(frozen=True, eq=False)
class Case:
    """An episode, and how it fared under some convention."""

    entry: Entry
    result: EpisodeResult
    assessment: Assessment | None

    @property
    def is_sound(self) -> bool:
        return self.result.is_sound


class Bench:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.steps_spent = 0  # in steps of a verification
        self._trials: dict[tuple[int, str], Case] = {}
        self._cut: set[int] = set()
        self._readings: dict[str, Reading] = {"[]": reading}

    def open(self, entry: Entry) -> Case:
        """As declared."""
        return self.trial(self.hold(entry), Explanation())

    def hold(self, entry: Entry) -> Entry:
        """In memory, and cut to a length that bounds the work."""
        with suppress(Unreadable):  # its trial reports that
            sheet = Sheet(entry.source.read(entry.index))
            if sheet.rows > LONGEST_ROWS:
                sheet.lose(0, sheet.rows - LONGEST_ROWS)
                self._cut.add(entry.position)
            return entry.holding(sheet.record())
        return entry

    def trial(self, entry: Entry, explanation: Explanation) -> Case:
        reading = self.reading_for(explanation)
        key = entry.position, repr(reading.changes)
        if key not in self._trials:
            result, assessment = Job(reading).assess(entry)
            if entry.position in self._cut:
                result.unchecked.insert(0, f"everything after step {LONGEST_ROWS}")
            self.steps_spent += _OVERHEAD_STEPS[
                result.verdict == "mismatched"
            ] + result.steps * bool(assessment)
            self._trials[key] = Case(entry, result, assessment)
        return self._trials[key]

    def reading_for(self, explanation: Explanation) -> Reading:
        """What was decided for a whole dataset, a fitted robot above all, holds for any actions."""
        changes = explanation.applied_to(self.reading.changes)
        deciding = repr([f for f in explanation.faults if f.subject != ACTIONS or f.settings])
        first = self._readings.setdefault(deciding, self.reading.with_changes(changes))
        return replace(first, changes=changes)

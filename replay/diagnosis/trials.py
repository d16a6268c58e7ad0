"""Replaying the sampled episodes under an explanation."""

from contextlib import suppress
from dataclasses import dataclass, replace

from replay.conventions.corrected_record import CorrectedRecord
from replay.core.errors import Unreadable
from replay.diagnosis.explanation import ACTIONS, Explanation
from replay.formats.dataset import Entry
from replay.pipeline.job import Job
from replay.pipeline.load import Loader
from replay.report.assessment import Assessment
from replay.report.model import EpisodeResult

LONGEST_ROWS = 800
FEWEST_ROWS = 10  # for a search. On fewer rows, some fit passes whatever the actions are.
# What an episode costs before its first step. Hidden state takes long to fit to wrong actions.
_OVERHEAD_STEPS, _MISMATCHED_OVERHEAD_STEPS = 30, 130


@dataclass(frozen=True, eq=False)
class Case:
    """An episode, and how it fared under some convention."""

    entry: Entry
    result: EpisodeResult
    assessment: Assessment | None

    @property
    def is_sound(self) -> bool:
        return self.result.is_sound


class TrialCache:
    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.steps_spent = 0  # all work so far, counted in verified steps
        self._trials: dict[tuple[int, str], Case] = {}
        self._cut: set[int] = set()
        self._loaders: dict[str, Loader] = {"[]": loader}

    def open(self, entry: Entry) -> Case:
        """As declared."""
        return self.trial(self.hold(entry), Explanation())

    def hold(self, entry: Entry) -> Entry:
        """In memory, and cut to a length that bounds the work."""
        with suppress(Unreadable):  # the trial will report the error
            sheet = CorrectedRecord(entry.source.read(entry.index))
            if sheet.rows > LONGEST_ROWS:
                sheet.lose(0, sheet.rows - LONGEST_ROWS)
                self._cut.add(entry.position)
            return entry.holding(sheet.record())
        return entry

    def trial(self, entry: Entry, explanation: Explanation) -> Case:
        loader = self.loader_for(explanation)
        key = entry.position, repr(loader.changes)
        if key not in self._trials:
            result, assessment = Job(loader).assess(entry)
            if entry.position in self._cut:
                result.unchecked.insert(0, f"everything after step {LONGEST_ROWS}")
            is_mismatched = result.verdict == "mismatched"
            self.steps_spent += _MISMATCHED_OVERHEAD_STEPS if is_mismatched else _OVERHEAD_STEPS
            if assessment:
                self.steps_spent += result.steps
            self._trials[key] = Case(entry, result, assessment)
        return self._trials[key]

    def loader_for(self, explanation: Explanation) -> Loader:
        """What was decided for a whole dataset, a fitted robot above all, holds for any actions."""
        changes = explanation.applied_to(self.loader.changes)
        deciding = repr([f for f in explanation.faults if f.subject != ACTIONS or f.settings])
        first = self._loaders.setdefault(deciding, self.loader.with_changes(changes))
        return replace(first, changes=changes)

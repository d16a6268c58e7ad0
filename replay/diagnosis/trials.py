"""Replays of the sampled episodes under an explanation, each run only once."""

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
class Trial:
    """An episode, and the result of replaying it under one convention."""

    entry: Entry
    result: EpisodeResult
    assessment: Assessment | None

    @property
    def is_sound(self) -> bool:
        return self.result.is_sound


class TrialCache:
    """Runs trials, remembers their results, and counts the work that the diagnosis has done."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.steps_spent = 0  # all work so far, counted in verified steps
        self._trials: dict[tuple[int, str], Trial] = {}
        self._cut: set[int] = set()
        self._loaders: dict[str, Loader] = {"[]": loader}

    def open(self, entry: Entry) -> Trial:
        """Load an episode, and replay it under the user's convention."""
        return self.trial(self.hold(entry), Explanation())

    def hold(self, entry: Entry) -> Entry:
        """Return the entry with its record in memory, cut to a length that bounds the work."""
        with suppress(Unreadable):  # the trial will report the error
            record = CorrectedRecord(entry.source.read(entry.index))
            if record.rows > LONGEST_ROWS:
                record.lose(0, record.rows - LONGEST_ROWS)
                self._cut.add(entry.position)
            return entry.with_record(record.record())
        return entry

    def trial(self, entry: Entry, explanation: Explanation) -> Trial:
        """Replay an episode with the explanation's corrections, or return the earlier result."""
        loader = self.loader_for(explanation)
        key = entry.position, repr(loader.changes)
        if key not in self._trials:
            result, assessment = Job(loader, checks_metadata=False).assess(entry)
            if entry.position in self._cut:
                result.unchecked.insert(0, f"everything after step {LONGEST_ROWS}")
            is_mismatched = result.verdict == "mismatched"
            self.steps_spent += _MISMATCHED_OVERHEAD_STEPS if is_mismatched else _OVERHEAD_STEPS
            if assessment:
                self.steps_spent += result.steps
            self._trials[key] = Trial(entry, result, assessment)
        return self._trials[key]

    def loader_for(self, explanation: Explanation) -> Loader:
        """Return a loader that applies the explanation.

        Explanations that differ only in the actions share what was resolved for the dataset, so
        that a robot's model is not fitted again for each.
        """
        changes = explanation.applied_to(self.loader.changes)
        others = tuple(f for f in explanation.faults if f.subject != ACTIONS or f.settings)
        deciding = repr(
            [(fault.corrections, fault.settings) for fault in Explanation(others).flat()]
        )
        first = self._loaders.setdefault(deciding, self.loader.with_changes(changes))
        return replace(first, changes=changes)

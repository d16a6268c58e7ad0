"""Replays of the sampled episodes under an explanation, each run only once."""

from contextlib import suppress
from dataclasses import dataclass, replace

from replay.core.errors import Unreadable
from replay.diagnosis.explanation import ACTIONS, Explanation
from replay.formats.dataset import Entry
from replay.pipeline.job import Job
from replay.pipeline.load import Loader
from replay.report.assessment import Assessment
from replay.report.model import EpisodeResult

FEWEST_ROWS = 10  # for a search. On fewer rows, some fit passes whatever the actions are.
# What an episode costs before its first step. Hidden state takes long to fit to wrong actions.
_OVERHEAD_STEPS, _MISMATCHED_OVERHEAD_STEPS = 30, 130
_MOST_COUNTED_STEPS = 800  # of an episode, so that a long one gets as many trials as a short one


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
        self._loaders: dict[str, Loader] = {"[]": loader}

    def spend(self, steps: int, cost_of_step: float = 1.0) -> None:
        """Count the work on some steps of one episode."""
        self.steps_spent += int(cost_of_step * min(steps, _MOST_COUNTED_STEPS))

    def open(self, entry: Entry) -> Trial:
        """Load an episode, and replay it under the user's convention."""
        return self.trial(self.hold(entry), Explanation())

    def hold(self, entry: Entry) -> Entry:
        """Return the entry with its record in memory."""
        with suppress(Unreadable):  # the trial will report the error
            return entry.with_record(entry.source.read(entry.index))
        return entry

    def trial(self, entry: Entry, explanation: Explanation) -> Trial:
        """Replay an episode with the explanation's corrections, or return the earlier result."""
        loader = self.loader_for(explanation)
        key = entry.position, repr(loader.changes)
        if key not in self._trials:
            result, assessment = Job(loader, checks_metadata=False).assess(entry)
            is_mismatched = result.verdict == "mismatched"
            self.steps_spent += _MISMATCHED_OVERHEAD_STEPS if is_mismatched else _OVERHEAD_STEPS
            if assessment:
                self.spend(result.steps)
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

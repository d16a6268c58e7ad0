"""First rows that were stored before a reset had settled."""

from collections.abc import Iterator

import numpy as np

from replay.conventions.corrections import SkipStart
from replay.diagnosis.explanation import Fault
from replay.diagnosis.hypotheses.base import Hypothesis
from replay.diagnosis.search_episode import SearchEpisode
from replay.diagnosis.steps import StepErrors

_MOST_ROWS = 3
_SETTLING_ROWS = 8  # after a wrong start, for speeds that are carried over
_LATER_SHARE = 0.05


class StartState(Hypothesis):
    kind = "start_state"

    def from_replay(self, episode: SearchEpisode) -> Iterator[Fault]:
        steps, first = StepErrors.of(episode.trial), episode.trial.result.first_divergence
        if steps is None or (first or 0) >= _MOST_ROWS:
            return
        if steps.is_failing[_SETTLING_ROWS:].sum() > _LATER_SHARE * len(steps.is_failing):
            return
        # If no tool fails, an object may have started in the wrong place.
        last = np.flatnonzero(steps.is_failing[:_SETTLING_ROWS]).max(initial=1)
        for rows in range(1, min(last, _MOST_ROWS) + 1):
            which = "Row 0 is" if rows == 1 else f"Rows 0 to {rows - 1} are"
            description = (
                f"The start state is wrong. {which} inconsistent with the rest of the episode"
            )
            fix = f"when the episode starts at row {rows}"
            yield Fault(self.kind, "", description, fix, (SkipStart(rows=rows),))

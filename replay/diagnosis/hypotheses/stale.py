"""Observations that are not updated on every row."""

import numpy as np

from replay.core.arrays import Floats
from replay.diagnosis.explanation import Fault
from replay.diagnosis.hypotheses.base import CONVERT_AGAIN, Hypothesis
from replay.diagnosis.search_episode import SearchEpisode

_FEWEST_BEATS = 3
_STEADY_SHARE = 0.8  # of the updates, from the first late one on


class StaleObservations(Hypothesis):
    kind = "stale_observations"

    def loss(self, episode: SearchEpisode) -> Fault | None:
        decoded = episode.decoded
        tables = {path.signal.name: path.signal.values for path in decoded.model_free.paths}
        tables |= {} if decoded.states is None else {"states": decoded.states[:, 1:]}
        for name, values in tables.items():
            if every := rows_between_updates(values):
                description = f"The observations are stale: '{name}' changes every {every} rows"
                return Fault(self.kind, "", description, remedy=CONVERT_AGAIN)
        return None


def rows_between_updates(values: Floats) -> int:
    """Return the steady beat of two rows or more at which values change, or else 0."""
    beats = np.diff(np.flatnonzero(np.nan_to_num(np.diff(values, axis=0)).any(axis=1)))
    if not (beats > 1).any():
        return 0
    every = int(np.bincount(beats[beats > 1]).argmax())
    later = beats[np.argmax(beats == every) :]
    is_steady = np.mean(later % every == 0) > _STEADY_SHARE
    return every if is_steady and (later == every).sum() >= _FEWEST_BEATS else 0

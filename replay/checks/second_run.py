"""Judging observations that come from a second run of the actions, and so may leave the states."""

from dataclasses import replace

import numpy as np

from replay.checks.consistency import is_contradicted
from replay.checks.contacts import EventKind
from replay.checks.suite import CheckedEpisode, run_checks
from replay.core.check_inputs import RedundantColumn
from replay.core.findings import Finding, NotChecked

# The two runs may have had other simulator releases. This makes the threshold 5 mm or 0.005 rad.
_PRECISION_BETWEEN_RUNS = 6e-4


def leaves_states(checked: CheckedEpisode) -> bool:
    return any(map(is_contradicted, checked.episode.inputs.redundant_columns))


def with_second_run(checked: CheckedEpisode, second: CheckedEpisode) -> CheckedEpisode:
    """Hold the observations against the actions, and against the states until a first contact.

    `second` is the replay of the observations alone, from their first row, which is row 1.
    """
    episode = checked.episode
    events = (*episode.open_loop.events, *second.episode.open_loop.events)
    contacts = [event.step for event in events if event.kind is not EventKind.ESTIMATE]
    end = min(contacts, default=None)

    def before_contact(column: RedundantColumn) -> RedundantColumn:
        logged = column.logged.copy()
        logged[len(logged) if end is None else end :] = np.nan
        return replace(
            column, logged=logged, precision=max(column.precision, _PRECISION_BETWEEN_RUNS)
        )

    columns = tuple(map(before_contact, episode.inputs.redundant_columns))
    first = run_checks(replace(episode, inputs=replace(episode.inputs, redundant_columns=columns)))
    findings = [
        Finding(kind, (step or 0) + 1, f"Counting steps from the first observation: {reason}")
        for kind, step, reason in second.of_type(Finding)
    ]
    note = NotChecked(
        "the observations against the states after a contact: they come from a second run, so "
        "they were replayed on their own, without the objects"
    )
    return CheckedEpisode(first.episode, (*first.results, *findings, note))

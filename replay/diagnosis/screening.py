"""The choice of episodes to diagnose: a sample whose cost does not grow with the dataset."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, zip_longest

from replay.core.errors import Unreadable
from replay.diagnosis.trials import Trial, TrialCache
from replay.formats.dataset import Entry

# The budget, in verified steps. If nothing fails, the search's share is spent on more episodes.
_STEPS_WITH_FAULT, _STEPS_WITHOUT_FAULT = 1600, 4400
_FEWEST_WITH_FAULT = 3  # episodes
_GOLDEN_RATIO = 0.6180339887498949


def spread(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Yield each entry once, so that the first few always cover the dataset evenly.

    Steps of the golden ratio cannot fall into step with a periodic pattern in the dataset.
    """
    count, seen = len(entries), set[int]()
    for draw in range(count):
        index = int(draw * _GOLDEN_RATIO % 1 * count)
        while index in seen:
            index = (index + 1) % count
        seen.add(index)
        yield entries[index]


def suspects_first(entries: Sequence[Entry], positions: Collection[int]) -> Iterator[Entry]:
    """Yield the entries at those positions in turn with the others, which show a fault's extent."""
    groups = ([e for e in entries if (e.position in positions) is own] for own in (True, False))
    return filter(None, chain.from_iterable(zip_longest(*map(spread, groups))))


def is_suspect(trial: Trial) -> bool:
    """Return whether an episode needs an explanation.

    An unreadable or unverifiable one does too, since a wrong convention can cause either.
    """
    return not trial.is_sound


def can_be_explained(trial: Trial) -> bool:
    """Return whether a failing episode has columns to search. An empty file has none."""
    try:
        return is_suspect(trial) and bool(trial.entry.source.read(trial.entry.index).columns)
    except Unreadable:
        return False


def screen(cache: TrialCache, entries: Iterator[Entry]) -> list[Trial]:
    """Replay entries as declared until the budget is spent. The others stay in the iterator."""
    trials: list[Trial] = []
    for entry in entries:
        trials.append(cache.open(entry))
        has_fault = any(map(is_suspect, trials)) and len(trials) >= _FEWEST_WITH_FAULT
        if cache.steps_spent > (_STEPS_WITH_FAULT if has_fault else _STEPS_WITHOUT_FAULT):
            break
    return trials

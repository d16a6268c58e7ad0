"""The choice of episodes to diagnose: a sample whose cost does not grow with the dataset."""

from collections.abc import Iterator, Sequence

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


def is_suspect(trial: Trial) -> bool:
    """Return whether an episode needs an explanation.

    An unreadable or unverifiable one does too, since a wrong convention can cause either.
    """
    return not trial.is_sound


def screen(cache: TrialCache, entries: Iterator[Entry]) -> list[Trial]:
    """Replay entries as declared until the budget is spent. The others stay in the iterator."""
    trials: list[Trial] = []
    for entry in entries:
        trials.append(cache.open(entry))
        has_fault = any(map(is_suspect, trials)) and len(trials) >= _FEWEST_WITH_FAULT
        if cache.steps_spent > (_STEPS_WITH_FAULT if has_fault else _STEPS_WITHOUT_FAULT):
            break
    return trials

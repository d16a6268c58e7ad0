"""Which episodes a diagnosis looks at: a sample whose cost does not grow with the dataset."""

from collections.abc import Iterator, Sequence

from replay.diagnosis.trials import Case, TrialCache
from replay.formats.dataset import Entry

# The budget, in verified steps. If nothing fails, the search's share is spent on more episodes.
_STEPS_WITH_FAULT, _STEPS_WITHOUT = 1600, 4400
_FEWEST_WITH_FAULT = 3  # episodes
_GOLDEN = 0.6180339887498949


def spread(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Each once, in an order whose every start covers the whole, and keeps step with no period."""
    count, seen = len(entries), set[int]()
    for turn in range(count):
        index = int(turn * _GOLDEN % 1 * count)
        while index in seen:
            index = (index + 1) % count
        seen.add(index)
        yield entries[index]


def is_suspect(case: Case) -> bool:
    """A wrong convention can also make an episode unreadable, or unlike its robot."""
    return not case.is_sound


def screen(bench: TrialCache, entries: Iterator[Entry]) -> list[Case]:
    """It leaves the rest of `entries` for the proof."""
    cases: list[Case] = []
    for entry in entries:
        cases.append(bench.open(entry))
        has_fault = any(map(is_suspect, cases)) and len(cases) >= _FEWEST_WITH_FAULT
        if bench.steps_spent > (_STEPS_WITH_FAULT if has_fault else _STEPS_WITHOUT):
            break
    return cases

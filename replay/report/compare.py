"""Pairing the episodes of two reports, and classifying how each one changed."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from replay.core.errors import ReplayError
from replay.core.files import explain_unopened
from replay.core.findings import SOUND_VERDICTS, Verdict
from replay.report.model import WORST_FIRST, Sample, Success
from replay.report.writing import REPORT_FILE

Kind = Literal["worse", "lost", "new, not sound", "weaker", "new", "better"]
REGRESSIONS: tuple[Kind, ...] = ("worse", "lost", "new, not sound")
# A median error counts as grown if it grew by this factor, to above this fraction of its tolerance.
_GROWTH_FACTOR = 10.0
_MIN_FRACTION_OF_TOLERANCE = 0.01
# An episode counts as truncated if it loses more than both. Undoing a time shift costs a few steps.
_MAX_LOST_STEPS, _MAX_LOST_FRACTION = 3, 0.1


class StoredEpisode(BaseModel):
    """The fields of an episode that a comparison needs, which every release's reports have."""

    id: str
    verdict: Verdict
    reason: str = ""
    steps: int = 0
    success: Success = Success()
    actions_digest: str | None = None
    open_loop: dict[str, float | None] = {}  # medians
    one_step: dict[str, float | None] = {}
    tolerances: dict[str, float | None] = {}

    @property
    def is_sound(self) -> bool:
        return self.verdict in SOUND_VERDICTS


class StoredReport(BaseModel):
    schema_version: Literal[1] = Field(alias="schema")
    episodes: list[StoredEpisode]
    versions: dict[str, str] = {}
    sample: Sample | None = None


def load_report(path: Path) -> StoredReport:
    file = path / REPORT_FILE if path.is_dir() else path
    if cause := explain_unopened(file):
        raise ReplayError(cause)
    with file.open("rb") as opened:  # a dataset given by mistake may not fit in memory
        if not opened.read(1024).lstrip().startswith(b"{"):
            raise ReplayError(f"{file} is not a report: give the {REPORT_FILE} of replay verify.")
    try:
        return StoredReport.model_validate(
            json.loads(file.read_text("utf-8"), object_hook=_drop_unused_fields)
        )
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise ReplayError(f"{file} is not a report that this release reads ({cause}).") from error
    except (ValueError, RecursionError) as error:
        raise ReplayError(f"{file} is not valid JSON: {error}.") from error


def _drop_unused_fields(table: dict[str, Any]) -> Any:
    """Drop the unused fields of a JSON object, and reduce error statistics to their median.

    This runs during parsing, since a report of 100,000 episodes would otherwise take gigabytes.
    """
    if isinstance(table.get("verdict"), str):
        return {key: table[key] for key in StoredEpisode.model_fields if key in table}
    return table["median"] if isinstance(table.get("median", ""), float | int | None) else table


class Pair(NamedTuple):
    before: StoredEpisode
    after: StoredEpisode

    @property
    def is_renamed(self) -> bool:
        return self.before.id != self.after.id

    @property
    def has_other_actions(self) -> bool:
        old, new = self.before.actions_digest, self.after.actions_digest
        return old is not None and new is not None and old != new


class Change(NamedTuple):
    kind: Kind
    name: str
    description: str


@dataclass
class ReportComparison:
    pairs: list[Pair]
    lost: list[StoredEpisode]
    new: list[StoredEpisode]

    @classmethod
    def of(cls, before: StoredReport, after: StoredReport) -> "ReportComparison":
        """Pair the episodes of two reports.

        Equal actions count for more than equal ids, because a converter that drops an episode
        renumbers the rest.
        """
        comparison = cls([], before.episodes, after.episodes)
        comparison._pair(
            lambda episode: episode.actions_digest and (episode.id, episode.actions_digest)
        )
        comparison._pair(lambda episode: episode.actions_digest)
        # If any episode was renamed, an equal id with different actions is a different episode.
        ids_are_stable = not any(pair.is_renamed for pair in comparison.pairs)
        known = {episode.actions_digest for episode in before.episodes}

        def is_the_same(pair: Pair) -> bool:
            is_copy = pair.after.actions_digest in known  # another episode now has this id
            return not pair.has_other_actions or (ids_are_stable and not is_copy)

        comparison._pair(lambda episode: (episode.id,), is_the_same)
        return comparison

    def _pair(
        self,
        key: Callable[[StoredEpisode], Hashable | None],
        allows: Callable[[Pair], bool] = lambda pair: True,
    ) -> None:
        """Pair the remaining episodes that have equal keys, where `allows` accepts the pair."""
        # Pair equal keys in order of verdict, so that their order in the reports does not matter.
        waiting: dict[Hashable, deque[StoredEpisode]] = defaultdict(deque)
        for episode in sorted(self.new, key=_rank, reverse=True):
            waiting[key(episode)].append(episode)
        waiting.pop(None, None)
        for episode in sorted(self.lost, key=_rank, reverse=True):
            if (others := waiting.get(key(episode))) and allows(Pair(episode, others[0])):
                self.pairs.append(Pair(episode, others.popleft()))
        self.lost = _without(self.lost, [pair.before for pair in self.pairs])
        self.new = _without(self.new, [pair.after for pair in self.pairs])

    def changes(self) -> Iterator[Change]:
        for before, after in self.pairs:
            name = after.id if after.id == before.id else f"{before.id} -> {after.id}"
            verdicts = f"was {before.verdict}, is {after.verdict}"
            # Even mismatched to unverifiable is worse: a fault that cannot be seen is not gone.
            if not after.is_sound and after.verdict != before.verdict:
                yield Change("worse", name, f"{verdicts}. {after.reason}")
            elif before.steps - after.steps > max(
                _MAX_LOST_STEPS, _MAX_LOST_FRACTION * before.steps
            ):
                yield Change("worse", name, f"had {before.steps} steps, has {after.steps}")
            elif before.is_sound and (weaknesses := list(_weaknesses(before, after))):
                yield Change("weaker", name, "; ".join(weaknesses))
            elif _rank(after) > _rank(before):
                yield Change("better", name, verdicts)
        for episode in self.lost:
            yield Change("lost", episode.id, f"was {episode.verdict}")
        for episode in self.new:
            if episode.is_sound:
                yield Change("new", episode.id, f"is {episode.verdict}")
            else:
                yield Change(
                    "new, not sound", episode.id, f"is {episode.verdict}. {episode.reason}"
                )


def _rank(episode: StoredEpisode) -> int:
    return WORST_FIRST.index(episode.verdict)


def _without(episodes: list[StoredEpisode], others: list[StoredEpisode]) -> list[StoredEpisode]:
    taken = set(map(id, others))
    return [episode for episode in episodes if id(episode) not in taken]


def _weaknesses(before: StoredEpisode, after: StoredEpisode) -> Iterator[str]:
    """Yield the ways in which an episode that is sound in both reports got weaker."""
    if _rank(after) < _rank(before):
        yield f"was {before.verdict}, is {after.verdict}"
    if after.steps < before.steps:
        yield f"had {before.steps} steps, has {after.steps}"
    if before.success.replayed and after.success.replayed is False:
        yield "the replay no longer solves the task"
    if dropped := [kind for kind in before.open_loop if kind not in after.open_loop]:
        yield f"no longer compared: {', '.join(dropped)}"
    if before.one_step and not after.one_step:
        yield "no longer measured one step at a time"
    for kind, tolerance in before.tolerances.items():
        if tolerance is None:
            continue
        if kind in after.open_loop and (after.tolerances.get(kind) or 0) > tolerance:
            yield f"the tolerance of {kind} grew from {tolerance:g} to {after.tolerances[kind]:g}"
        old, new = (episode.one_step.get(kind) for episode in (before, after))
        floor = _MIN_FRACTION_OF_TOLERANCE * tolerance
        if old is not None and new is not None and new > max(_GROWTH_FACTOR * old, floor):
            yield f"the one-step median of {kind} grew from {old:.2g} to {new:.2g}"

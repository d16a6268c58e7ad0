"""The report: what `report.json` holds and `replay.verify` returns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, InstanceOf
from pydantic.json_schema import SkipJsonSchema

from replay.core.channels import KINDS, Errors
from replay.core.findings import SOUND_VERDICTS, Verdict
from replay.report.curves import Curves

WORST_FIRST = ("unreadable", "mismatched", "unverifiable", "drifted", "reproduced")


class Spread(BaseModel):
    median: float
    max: float


class ChannelErrors(Spread):
    """The worst of one kind of channel, with each arm's or object's own beside it."""

    parts: dict[str, Spread]


class Contact(BaseModel):
    step: int
    between: tuple[str, str]


class Success(BaseModel):
    logged: bool | None = None
    replayed: bool | None = None


class Drift(BaseModel):
    """Why a sound episode leaves its log. Only `diagnose` looks into it."""

    message: str
    nudge_diverges_as_far: bool
    mujoco_is_likely: bool


class AllowedSteps(BaseModel):
    """The steps that passed a check only because an allowance widened its threshold."""

    count: int
    first: int
    reason: str


class EpisodeResult(BaseModel):
    id: str
    position: int
    steps: int = 0
    verdict: Verdict
    reason: str
    first_divergence: int | None = None
    contact: Contact | None = None
    simulator: str | None = None
    open_loop: dict[str, ChannelErrors] = {}
    one_step: dict[str, ChannelErrors] = {}
    success: Success = Success()
    unchecked: list[str] = []
    assumed: list[str] = []
    tolerances: dict[str, float] = {}
    video: str | None = None
    warnings: list[str] = []  # about values that physics is blind to
    allowances: dict[str, AllowedSteps] = {}  # by name
    internal_error: str | None = None  # an exception of ours that kept it from being replayed
    drift: Drift | None = None
    task: str | None = None  # in the dataset's words
    actions_digest: str | None = None  # by which `replay compare` knows it under another id
    # For the page only: they are not stored.
    curves: SkipJsonSchema[InstanceOf[Curves]] = Field(
        default_factory=Curves, exclude=True, repr=False
    )

    @property
    def is_sound(self) -> bool:
        return self.verdict in SOUND_VERDICTS


class Cause(BaseModel):
    kind: str
    message: str
    episodes: list[str] = []  # those of the report that have it
    proof: str | None = None
    runner_up: str | None = None  # the next best explanation, in words
    tied_with: list[str] = []  # kinds that explain the data as well
    remedy: str | None = None


class Sample(BaseModel):
    """What `--sample` drew, and the interval for the share of sound episodes in the population."""

    size: int
    population: int
    seed: int
    confidence: float
    sound_low: float
    sound_high: float


class Report(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    path: str
    versions: dict[str, str]
    tolerances: dict[str, float]
    episodes: list[EpisodeResult]
    causes: list[Cause] = []
    notes: list[str] = []
    sample: Sample | None = None

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(episode.verdict for episode in self.episodes)
        return {verdict: counts[verdict] for verdict in get_args(Verdict)}

    @property
    def exit_code(self) -> int:
        counts = self.counts
        if counts["unreadable"] or count_internal_errors(self.episodes):
            return 2
        if counts["mismatched"]:
            return 1
        return 0 if counts["reproduced"] or counts["drifted"] else 3


def count_internal_errors(episodes: Sequence[EpisodeResult]) -> int:
    return sum(episode.internal_error is not None for episode in episodes)


def describe_allowances(episode: EpisodeResult) -> list[str]:
    """Return a line for each allowance that decided a step."""
    lines = []
    for name, steps in episode.allowances.items():
        which = f"{steps.count} steps from step" if steps.count > 1 else "step"
        lines.append(f"{name}, on {which} {steps.first}: {steps.reason}")
    return lines


def worst_first(episodes: Sequence[EpisodeResult]) -> list[EpisodeResult]:
    return list(each_worst_first(episodes))


def each_worst_first(episodes: Sequence[EpisodeResult]) -> Iterator[EpisodeResult]:
    """One at a time, since a run's episodes may be on disk, and too many to hold."""

    def badness(index: int) -> tuple[int, float]:
        episode = episodes[index]
        worst_mm = [e.max for kind, e in episode.open_loop.items() if kind.endswith("position_mm")]
        return WORST_FIRST.index(episode.verdict), -max(worst_mm, default=0)

    return (episodes[index] for index in sorted(range(len(episodes)), key=badness))


def summarise(errors: Errors) -> dict[str, ChannelErrors]:
    """Row 0 is left out: a replay starts there, so it could only dilute the median."""
    summary = {}
    for kind in KINDS:
        parts = {
            channel.part: Spread(median=np.median(compared), max=compared.max())
            for channel, rows in errors.items()
            if channel.kind == kind and len(compared := rows[1:][~np.isnan(rows[1:])])
        }
        if parts:
            summary[kind] = ChannelErrors(
                median=max(part.median for part in parts.values()),
                max=max(part.max for part in parts.values()),
                parts=parts,
            )
    return summary

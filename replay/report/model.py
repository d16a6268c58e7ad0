"""The report: what `report.json` holds and `replay.verify` returns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, InstanceOf
from pydantic.json_schema import SkipJsonSchema

from replay.core.channels import KINDS, Errors
from replay.core.findings import SOUND_VERDICTS, Evidence, Verdict
from replay.report.curves import Curves

WORST_FIRST = ("unreadable", "mismatched", "unverifiable", "drifted", "reproduced")
_EVIDENCE = {
    "scene": "the robot and the objects were replayed",
    "arm": "the robot was replayed without the objects, so a fault can hide in a contact",
    "kinematics": "the joints were held against the poses, and no action was replayed",
}


class Spread(BaseModel):
    """The median and the maximum of an error over an episode's steps."""

    median: float
    max: float


class ChannelErrors(Spread):
    """The worst errors of one kind of channel. `parts` has those of each arm or object."""

    parts: dict[str, Spread]


class Contact(BaseModel):
    step: int
    between: tuple[str, str]


class Success(BaseModel):
    logged: bool | None = None
    replayed: bool | None = None


class Drift(BaseModel):
    """Why a sound episode diverges from its log in open loop. Only `diagnose` fills this in."""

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
    evidence: Evidence | None = None  # a report of the first release does not state it
    environment: str | None = None
    robot: str | None = None
    source: str | None = None  # with --source, the id of the episode's original
    simulator: str | None = None
    open_loop: dict[str, ChannelErrors] = {}
    one_step: dict[str, ChannelErrors] = {}
    success: Success = Success()
    unchecked: list[str] = []
    assumed: list[str] = []
    tolerances: dict[str, float] = {}
    video: str | None = None
    warnings: list[str] = []  # about values that have no effect on the physics
    allowances: dict[str, AllowedSteps] = {}  # by name
    internal_error: str | None = None  # the exception, if a bug in this program stopped the replay
    drift: Drift | None = None
    task: str | None = None  # as the dataset describes it
    actions_digest: str | None = None  # lets `replay compare` recognise a renamed episode
    # The curves are only for report.html, and are not stored in report.json.
    curves: SkipJsonSchema[InstanceOf[Curves]] = Field(
        default_factory=Curves, exclude=True, repr=False
    )

    @property
    def is_sound(self) -> bool:
        return self.verdict in SOUND_VERDICTS


class Cause(BaseModel):
    kind: str
    message: str
    episodes: list[str] = []  # the ids of the episodes that have this cause
    proof: str | None = None
    runner_up: str | None = None  # a description of the next best explanation
    tied_with: list[str] = []  # kinds that explain the data as well
    remedy: str | None = None


class Sample(BaseModel):
    """What `--sample` drew, and the confidence interval for the fraction of sound episodes."""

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


def describe_evidence(episode: EpisodeResult) -> str | None:
    """Return the level of evidence with what it means, or None if nothing was replayed."""
    meaning = _EVIDENCE.get(str(episode.evidence))
    return meaning and f"{episode.evidence}: {meaning}"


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
    """Yield the episodes worst first, one at a time, since they may not all fit in memory."""

    def sort_key(index: int) -> tuple[int, float]:
        episode = episodes[index]
        worst_mm = [e.max for kind, e in episode.open_loop.items() if kind.endswith("position_mm")]
        return WORST_FIRST.index(episode.verdict), -max(worst_mm, default=0)

    return (episodes[index] for index in sorted(range(len(episodes)), key=sort_key))


def summarise(errors: Errors) -> dict[str, ChannelErrors]:
    """Return the median and the maximum error of each kind of channel.

    Row 0 is left out: the replay starts there, so its error would only dilute the median.
    """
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

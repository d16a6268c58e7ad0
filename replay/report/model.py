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
from replay.report.success import TaskSuccess

WORST_FIRST = ("unreadable", "mismatched", "unverifiable", "drifted", "reproduced")
_EVIDENCE = {
    "scene": "the robot and the objects were replayed",
    "arm": "the robot was replayed without logged objects, so a fault can hide in a contact",
    "response": "the commands were replayed through servos fitted to other episodes or rows, with "
    "no physics and no objects",
    "kinematics": "the joints were held against the poses, and no action was replayed",
}


class Spread(BaseModel):
    """The median and the maximum of an error over an episode's steps."""

    median: float
    max: float


class ChannelErrors(Spread):
    """The worst errors of one kind of channel. `parts` has those of each arm or object."""

    parts: dict[str, Spread]
    median_of_worst: float | None = None  # with several parts, that of each row's worst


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


class Conversion(BaseModel):
    """How an episode that `convert` wrote compares with its original."""

    tool_mm: float | None = None  # the largest distance of its replay from the original's log
    object_mm: float | None = None
    was_solved: bool | None = None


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
    corrected: bool = False  # whether the convention's corrections changed it
    conversion: Conversion | None = None
    # The curves are only for report.html, and are not stored in report.json.
    curves: SkipJsonSchema[InstanceOf[Curves]] = Field(
        default_factory=Curves, exclude=True, repr=False
    )

    @property
    def is_sound(self) -> bool:
        return self.verdict in SOUND_VERDICTS

    @property
    def is_kept(self) -> bool:
        """Return whether `keep.txt` lists it. A converted episode also has to solve its task."""
        return self.is_sound and not (self.conversion and self.success.replayed is False)


class Cause(BaseModel):
    kind: str
    message: str
    episodes: list[str] = []  # the ids of the episodes that have this cause
    proof: str | None = None
    runner_up: str | None = None  # a description of the next best explanation
    tied_with: list[str] = []  # kinds that explain the data as well
    remedy: str | None = None
    commands: list[str] = []  # that verify and fix the dataset with this cause's correction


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
    total_episodes: int | None = None  # under the path, whether selected or not
    options: dict[str, str] = {}  # those of config, env, assets and source that were given
    strict: bool = False
    success_by_task: list[TaskSuccess] = []  # of the replays

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(episode.verdict for episode in self.episodes)
        return {verdict: counts[verdict] for verdict in get_args(Verdict)}

    def fails_strictly(self, episode: EpisodeResult) -> bool:
        return self.strict and (episode.verdict == "unverifiable" or bool(episode.warnings))

    @property
    def exit_code(self) -> int:
        counts = self.counts
        if counts["unreadable"] or count_internal_errors(self.episodes):
            return 2
        if counts["mismatched"] or any(
            map(self.fails_strictly, self.episodes if self.strict else ())
        ):
            return 1
        return 0 if counts["reproduced"] or counts["drifted"] else 3


def count_internal_errors(episodes: Sequence[EpisodeResult]) -> int:
    return sum(episode.internal_error is not None for episode in episodes)


def describe_evidence(episode: EpisodeResult) -> str | None:
    """Return the level of evidence with what it means, or None if nothing was replayed."""
    meaning = _EVIDENCE.get(str(episode.evidence))
    return meaning and f"{episode.evidence}: {meaning}"


def describe_conversion(episode: EpisodeResult) -> str | None:
    if (own := episode.conversion) is None:
        return None
    distances = [("the tool", own.tool_mm), ("the objects", own.object_mm)]
    parts = [f"{name} within {mm:.3g} mm" for name, mm in distances if mm is not None]
    is_lost = own.was_solved and episode.success.replayed is False
    lost = " The original solves the task, and this does not." if is_lost else ""
    return f"Its replay keeps {' and '.join(parts)} of the original.{lost}" if parts else None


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
                median_of_worst=_median_of_worst(errors, kind) if len(parts) > 1 else None,
            )
    return summary


def _median_of_worst(errors: Errors, kind: str) -> float:
    own = (rows[1:] for channel, rows in errors.items() if channel.kind == kind)
    return float(np.nanmedian(np.fmax.reduce(list(own))))

"""The report of `replay evaluate`."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from replay.core.text import plural
from replay.report.success import TaskSuccess

# `unusable` is a sound episode that cannot be stepped, and `error` a damaged one or a failure of
# this program.
Ending = Literal["solved", "horizon", "unstable", "policy_error", "unusable", "error"]


class Rollout(BaseModel):
    """A policy's run from one recorded start."""

    id: str
    position: int
    task: str | None = None
    ending: Ending
    reason: str
    solved: bool | None = None  # None without a success rule, and where it was not rolled out
    steps: int = 0
    demonstration_steps: int = 0
    distance_mm: float | None = None  # between the tools' paths and the demonstration's
    video: str | None = None
    notes: list[str] = []

    @property
    def is_rolled_out(self) -> bool:
        return self.ending not in ("unusable", "error")


class Evaluation(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    schema_version: Literal[1] = Field(default=1, alias="evaluation_schema")
    path: str
    policy: str
    versions: dict[str, str]
    total_episodes: int
    success_by_task: list[TaskSuccess]
    episodes: list[Rollout]
    notes: list[str] = []

    @property
    def solved(self) -> int:
        return sum(each.solved for each in self.success_by_task)

    @property
    def exit_code(self) -> int:
        if any(episode.ending in ("policy_error", "error") for episode in self.episodes):
            return 2
        return 0 if any(episode.is_rolled_out for episode in self.episodes) else 3

    @property
    def headline(self) -> str:
        judged = sum(each.episodes for each in self.success_by_task)
        run = sum(episode.is_rolled_out for episode in self.episodes)
        raised = sum(episode.ending == "policy_error" for episode in self.episodes)
        sentences = [
            (judged, f"The policy solved {self.solved} of {judged} episodes."),
            (raised, f"The policy failed with an error in {plural(raised, 'episode')}."),
            (
                run - judged,
                f"No success rule is known for {plural(run - judged, 'episode')}: give one with "
                "--success MODULE:NAME.",
            ),
            (len(self.episodes) - run, f"{len(self.episodes) - run} could not be rolled out."),
            (
                self.total_episodes - len(self.episodes),
                f"{self.total_episodes - len(self.episodes)} of the dataset's were not selected.",
            ),
        ]
        return " ".join(text for count, text in sentences if count) or "There are no episodes."

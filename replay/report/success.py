"""How often each task is solved, with a confidence interval."""

import math
from collections import Counter
from collections.abc import Iterable
from statistics import NormalDist

from pydantic import BaseModel

_Z = NormalDist().inv_cdf(0.975)


class TaskSuccess(BaseModel):
    """The episodes of a task that were solved, and Wilson's 95% interval for their share."""

    task: str
    solved: int
    episodes: int
    low: float
    high: float

    @classmethod
    def of(cls, task: str, solved: int, episodes: int) -> "TaskSuccess":
        half = _Z * math.sqrt(solved * (1 - solved / episodes) + _Z**2 / 4)
        low, high = ((solved + _Z**2 / 2 + side * half) / (episodes + _Z**2) for side in (-1, 1))
        return cls(
            task=task, solved=solved, episodes=episodes, low=abs(round(low, 4)), high=round(high, 4)
        )

    @property
    def figures(self) -> str:
        share = self.solved / self.episodes
        interval = f"95% interval {self.low:.0%} to {self.high:.0%}"
        return f"solved {self.solved} of {self.episodes} ({share:.0%}; {interval})"


def success_by_task(outcomes: Iterable[tuple[str | None, bool | None]]) -> list[TaskSuccess]:
    """Count pairs of a task and whether it was solved, if that is known. The worst come first."""
    solved, total = Counter[str](), Counter[str]()
    for task, is_solved in outcomes:
        if is_solved is not None:
            total[task or "the task"] += 1
            solved[task or "the task"] += is_solved
    tasks = (TaskSuccess.of(task, solved[task], count) for task, count in total.items())
    return sorted(tasks, key=lambda each: (each.solved / each.episodes, each.task))

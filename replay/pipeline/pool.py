"""Sharing tasks out among a crew, on this machine or through a scheduler."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue
from typing import Any

from replay.pipeline.job import Outcome
from replay.pipeline.workers import EpisodeTask, Lost, Order, Plan, WorkerPool

# None where the kept result is still true.
Answers = Generator[tuple[EpisodeTask, Outcome | Lost | None], None, None]


def run_here(plan: Plan, tasks: Iterable[EpisodeTask]) -> Answers:
    return ((task, plan.run(task)) for task in tasks)


def run_on_cores(order: Order, tasks: Iterable[EpisodeTask], cores: int) -> Answers:
    crew, threads = WorkerPool(order), ThreadPoolExecutor(cores)
    try:
        yield from as_they_finish(lambda task: threads.submit(crew.run, task), tasks, 4 * cores)
    finally:
        crew.close()
        threads.shutdown(cancel_futures=True)


def as_they_finish(
    submit: Callable[[EpisodeTask], Any],
    tasks: Iterable[EpisodeTask],
    most_pending: int,
    result_of: Callable[[Any], Outcome | None] = lambda future: future.result(),
) -> Answers:
    waiting = iter(tasks)
    pending: dict[Any, EpisodeTask] = {}  # by future: Dask's, or the standard library's
    finished: SimpleQueue[Any] = SimpleQueue()
    while True:
        for task in islice(waiting, most_pending - len(pending)):
            pending[future := submit(task)] = task
            future.add_done_callback(finished.put)
        if not pending:
            return
        task = pending.pop(future := finished.get())
        try:
            answer: Outcome | Lost | None = result_of(future)
        except Lost as lost:
            answer = lost
        yield task, answer

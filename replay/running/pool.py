"""Sharing tasks out among a crew, on this machine or through a scheduler."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue
from typing import Any

from replay.running.job import Outcome
from replay.running.workers import Crew, Lost, Order, Plan, Task

# None where the kept result is still true.
Answers = Generator[tuple[Task, Outcome | Lost | None], None, None]


def run_here(plan: Plan, tasks: Iterable[Task]) -> Answers:
    return ((task, plan.run(task)) for task in tasks)


def run_on_cores(order: Order, tasks: Iterable[Task], cores: int) -> Answers:
    crew, threads = Crew(order), ThreadPoolExecutor(cores)
    try:
        yield from as_they_finish(lambda task: threads.submit(crew.run, task), tasks, 4 * cores)
    finally:
        crew.close()
        threads.shutdown(cancel_futures=True)


def as_they_finish(
    submit: Callable[[Task], Any],
    tasks: Iterable[Task],
    most_pending: int,
    result_of: Callable[[Any], Outcome | None] = lambda future: future.result(),
) -> Answers:
    waiting = iter(tasks)
    pending: dict[Any, Task] = {}  # by future: Dask's, or the standard library's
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

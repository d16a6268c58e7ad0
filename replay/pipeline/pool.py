"""Run episodes in this process or in a pool of worker processes, and yield their results."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue
from typing import Any

from replay.pipeline.job import Outcome
from replay.pipeline.workers import EpisodeTask, WorkerLost, WorkerPool, WorkerSetup, Workload

# Each task with its result, in the order of completion. None means that the stored result is valid.
TaskResults = Generator[tuple[EpisodeTask, Outcome | WorkerLost | None], None, None]


def run_here(workload: Workload, tasks: Iterable[EpisodeTask]) -> TaskResults:
    return ((task, workload.run(task)) for task in tasks)


def run_on_cores(setup: WorkerSetup, tasks: Iterable[EpisodeTask], cores: int) -> TaskResults:
    pool, threads = WorkerPool(setup), ThreadPoolExecutor(cores)
    try:
        yield from as_completed(lambda task: threads.submit(pool.run, task), tasks, 4 * cores)
    finally:
        pool.close()
        threads.shutdown(cancel_futures=True)


def as_completed(
    submit: Callable[[EpisodeTask], Any],
    tasks: Iterable[EpisodeTask],
    max_pending: int,
    result_of: Callable[[Any], Outcome | None] = lambda future: future.result(),
) -> TaskResults:
    """Yield results as they arrive, with at most `max_pending` tasks submitted at a time."""
    waiting = iter(tasks)
    pending: dict[Any, EpisodeTask] = {}  # keyed by a Dask or a standard-library future
    finished: SimpleQueue[Any] = SimpleQueue()
    while True:
        for task in islice(waiting, max_pending - len(pending)):
            pending[future := submit(task)] = task
            future.add_done_callback(finished.put)
        if not pending:
            return
        task = pending.pop(future := finished.get())
        try:
            result: Outcome | WorkerLost | None = result_of(future)
        except WorkerLost as lost:
            result = lost
        yield task, result

"""A crew on each worker of a Dask scheduler."""

import logging
import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any
from uuid import uuid4

from replay.core.errors import ReplayError
from replay.pipeline.job import Outcome
from replay.pipeline.pool import Answers, as_they_finish
from replay.pipeline.workers import EpisodeTask, Lost, Order, WorkerPool

try:
    from distributed import Client, KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import resolve_address
except ImportError as error:
    raise ReplayError(
        "--scheduler needs Dask. Install the extra: `pip install '.[dask]'` in a clone."
    ) from error

_CONNECT_S = 10
_MOST_PENDING = 4096  # and so the most threads that can be kept busy


def run_on_cluster(
    order: Order, tasks: Iterable[EpisodeTask], address: str, say: Callable[[str], None]
) -> Answers:
    try:
        resolve_address(address)  # a client that is given a wrong one never closes
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ReplayError(f"No Dask scheduler answers at '{address}': {error}") from error
    name = f"replay-{uuid4().hex}"

    def submit(task: EpisodeTask) -> Any:
        # A second try, since a batch job that runs out of time takes its processes with it.
        return client.submit(_run, crew, task, key=(name, task.number), retries=1)

    log = logging.getLogger("distributed.client")
    log.addFilter(_is_not_an_error)
    try:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        # As a result it is copied to every worker, and dropped there however this client ends.
        crew = client.submit(WorkerPool, order, key=f"crew-{name}")
        yield from as_they_finish(submit, tasks, _MOST_PENDING, _result_of)
    except (CancelledError, ClosedClientError, OSError) as error:
        raise ReplayError(
            f"The scheduler at {address} has gone, or it cancelled the work: it needs the same "
            "packages as this run. Go on with --resume."
        ) from error
    finally:
        client.close()
        log.removeFilter(_is_not_an_error)


def _is_not_an_error(record: logging.LogRecord) -> bool:
    """Dask logs a scheduler that has gone with a traceback, and we say it in a line."""
    return record.levelno < logging.ERROR


def _run(crew: WorkerPool, task: EpisodeTask) -> Outcome | None:
    multiprocessing.current_process().daemon = False  # or a nanny's worker may start no process
    return crew.run(task)


def _result_of(future: Any) -> Outcome | None:
    try:
        outcome: Outcome | None = future.result()
    except KilledWorker as error:
        raise Lost("was lost with its Dask worker, on every try") from error
    return outcome

"""Run episodes on a Dask cluster, with a pool of worker processes under each Dask worker."""

import logging
import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any
from uuid import uuid4

from replay.core.errors import ReplayError
from replay.pipeline.job import Outcome
from replay.pipeline.pool import TaskResults, as_completed
from replay.pipeline.workers import EpisodeTask, WorkerLost, WorkerPool, WorkerSetup

try:
    from distributed import Client, KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import resolve_address
except ImportError as error:
    raise ReplayError(
        "--scheduler needs Dask. Install the extra: `pip install '.[dask]'` in a clone."
    ) from error

_CONNECT_TIMEOUT_S = 10
_MAX_PENDING = 4096  # this also limits how many of the cluster's threads can be busy


def run_on_cluster(
    setup: WorkerSetup, tasks: Iterable[EpisodeTask], address: str, notify: Callable[[str], None]
) -> TaskResults:
    try:
        resolve_address(address)  # a client that is given a malformed address never closes
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ReplayError(f"No Dask scheduler answers at '{address}': {error}") from error
    name = f"replay-{uuid4().hex}"

    def submit(task: EpisodeTask) -> Any:
        # Retry once, because a batch job that reaches its time limit kills its processes.
        return client.submit(_run, pool, task, key=(name, task.number), retries=1)

    log = logging.getLogger("distributed.client")
    log.addFilter(_is_not_an_error)
    try:
        if not client.nthreads():
            notify(f"Waiting for a worker to join {address}.")
        # Dask copies a task's result to each worker, and drops it when the client disconnects.
        pool = client.submit(WorkerPool, setup, key=f"pool-{name}")
        yield from as_completed(submit, tasks, _MAX_PENDING, _result_of)
    except (CancelledError, ClosedClientError, OSError) as error:
        raise ReplayError(
            f"The scheduler at {address} has gone, or it cancelled the work: it needs the same "
            "packages as this run. Continue with --resume."
        ) from error
    finally:
        client.close()
        log.removeFilter(_is_not_an_error)


def _is_not_an_error(record: logging.LogRecord) -> bool:
    """Filter out Dask's traceback for a lost scheduler, which we report in one line."""
    return record.levelno < logging.ERROR


def _run(pool: WorkerPool, task: EpisodeTask) -> Outcome | None:
    # A worker under a Dask nanny is a daemon, and a daemon may not start processes.
    multiprocessing.current_process().daemon = False
    return pool.run(task)


def _result_of(future: Any) -> Outcome | None:
    try:
        outcome: Outcome | None = future.result()
    except KilledWorker as error:
        raise WorkerLost("was lost with its Dask worker, on every try") from error
    return outcome

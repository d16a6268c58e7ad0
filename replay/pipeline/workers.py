"""Worker processes that can crash or hang at the cost of one episode.

Each thread, whether ours or Dask's, sends its episodes to a process of its own and waits for it.
The libraries' pools do less. `ProcessPoolExecutor` fails all its work when one process dies, and
Dask cannot stop a task that hangs. Pebble's pool breaks when an idle worker is killed, times
tasks out while the run is suspended, and leaves busy workers running when the parent is killed.
"""

import math
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import connection, resource_tracker
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from replay.core.errors import ReplayError
from replay.core.files import remove_partials
from replay.core.startup import ONE_THREAD, import_mujoco_without_opengl
from replay.formats.dataset import Entry
from replay.pipeline.fingerprint import software
from replay.pipeline.job import AnyJob, Outcome

_SPAWN = multiprocessing.get_context("spawn")  # OpenGL and HDF5 do not survive a fork
_START_TIMEOUT_S = 300.0  # a cluster's file system can take minutes over the imports
_COMPILE_ALLOWANCE_S = 60.0  # added to the timeout of a process's first episode
_EXIT_TIMEOUT_S = 5.0
# Starting and joining a worker change process-wide state. The lock is re-entrant because the
# garbage collector can stop one worker while another is starting.
_LOCK = threading.RLock()


class EpisodeTask(NamedTuple):
    number: int  # the index into the workload's entries
    stored_fingerprint: str | None = None  # of an earlier result that may still be valid


class Workload(NamedTuple):
    """The episodes of a run, and the job that is run on each of them."""

    job: AnyJob
    entries: list[Entry]

    def run(self, task: EpisodeTask) -> Outcome | None:
        return self.job.run(self.entries[task.number], task.stored_fingerprint)

    def episode_id(self, task: EpisodeTask) -> str:
        entry = self.entries[task.number]
        return entry.full_id(entry.source.label(entry.index).id)


class WorkerSetup(NamedTuple):
    """What a worker is sent when it starts. The worker reads the episodes itself."""

    pickled_workload: bytes  # unpickled only after the versions have been compared
    software: dict[str, str]
    working_folder: Path
    dataset: Path
    video_dir: Path
    timeout_s: float

    @classmethod
    def of(cls, workload: Workload, dataset: Path, timeout_s: float) -> "WorkerSetup":
        packed, folder = zlib.compress(pickle.dumps(workload), 1), Path.cwd()
        return cls(
            packed, software(), folder, folder / dataset, folder / workload.job.video_dir, timeout_s
        )

    def unpack(self) -> Workload:
        """Check that this worker has the run's software and files, and return the workload."""
        worker = f"The worker on {socket.gethostname()}"
        for name, version in software().items():
            if version != (expected := self.software.get(name)):
                raise ReplayError(f"{worker} has {name} {version}, and this run has {expected}.")
        for path in (self.working_folder, self.dataset):
            if not path.exists():
                raise ReplayError(f"{worker} cannot see {path}. It needs a shared file system.")
        os.chdir(self.working_folder)
        workload: Workload = pickle.loads(zlib.decompress(self.pickled_workload))
        return workload


class WorkerLost(Exception):
    """A worker crashed or hung. `cause` completes the sentence 'The worker ...'."""

    def __init__(self, cause: str, episode_id: str | None = None) -> None:
        super().__init__(cause, episode_id)
        self.cause, self.episode_id = cause, episode_id


class WorkerPool:
    """One process for each thread that calls `run`. They end when the pool is closed or dropped."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        self._workers: weakref.WeakSet[_Worker] = weakref.WeakSet()
        self._is_closed = False

    def __reduce__(self) -> tuple[type, tuple[WorkerSetup]]:
        return WorkerPool, (self._setup,)  # a copy on another machine starts its own processes

    def run(self, task: EpisodeTask) -> Outcome | None:
        """Run one task in an idle or a new worker. Raise `WorkerLost` if it crashes or hangs."""
        try:
            outcome: Outcome | None = self._call(Workload.run, task)
        except WorkerLost as lost:
            episode_id = None
            with suppress(WorkerLost):  # in some formats, reading the id can crash too
                episode_id = self._call(Workload.episode_id, task)
            raise WorkerLost(lost.cause, episode_id) from None
        return outcome

    def close(self) -> None:
        with _LOCK:
            self._is_closed = True
            for worker in list(self._workers):
                worker.stop()

    def _call(self, method: Callable[[Workload, EpisodeTask], Any], task: EpisodeTask) -> Any:
        try:
            worker = self._idle.get_nowait()
        except Empty:
            worker = self._start()
        timeout_s = self._setup.timeout_s
        if not worker.has_replayed:
            timeout_s += _COMPILE_ALLOWANCE_S
        reply = worker.request((method, task), timeout_s)
        worker.has_replayed |= isinstance(reply, Outcome)
        self._idle.put(worker)
        return reply

    def _start(self) -> "_Worker":
        for _ in range(2):  # a single failure may be a kill from outside
            with _LOCK:
                if self._is_closed:
                    raise ReplayError("The run has ended.")
                self._workers.add(worker := _Worker(self._setup.video_dir))
            try:
                worker.receive(_START_TIMEOUT_S)
                worker.request(self._setup, _START_TIMEOUT_S)
            except WorkerLost as lost:
                cause = lost.cause
            else:
                return worker
        raise ReplayError(
            f"No worker process starts: it {cause}. A script has to call replay from under "
            '`if __name__ == "__main__":`.'
        )


class _Worker:
    def __init__(self, video_dir: Path) -> None:
        self.has_replayed = False
        self._pipe, worker_end = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_serve, args=(worker_end,), daemon=True)
        with worker_end, _one_thread(), _without_ctrl_c():
            self._process.start()
        self.stop = weakref.finalize(self, _stop, self._process, video_dir)

    def request(self, message: Any, timeout_s: float) -> Any:
        with suppress(OSError):  # `receive` then reports the crash
            self._pipe.send(message)
        return self.receive(timeout_s)

    def receive(self, timeout_s: float) -> Any:
        # Wait a second at a time, so that time during which the run is suspended does not count.
        slices = math.ceil(timeout_s)
        try:
            if not any(self._pipe.poll(timeout_s / slices) for _ in range(slices)):
                self.stop()
                raise WorkerLost(f"hung, and was stopped after {timeout_s:g} s")
            reply = self._pipe.recv()
        except (EOFError, OSError):
            connection.wait([self._process.sentinel], _EXIT_TIMEOUT_S)
            self.stop()
            code = self._process.exitcode or 0
            reason = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise WorkerLost(f"crashed ({reason})") from None
        if isinstance(reply, ReplayError):
            raise reply
        return reply


def _stop(process: multiprocessing.process.BaseProcess, video_dir: Path) -> None:
    with _LOCK:
        process.kill()
        process.join(_EXIT_TIMEOUT_S)
    remove_partials(video_dir, process.pid or 0)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Limit BLAS threads through the environment, since a worker loads BLAS before our code."""
    before = {name: os.environ[name] for name in ONE_THREAD if name in os.environ}
    os.environ.update(ONE_THREAD)
    try:
        yield
    finally:
        for name in ONE_THREAD.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _without_ctrl_c() -> Iterator[None]:
    """Block SIGINT while a worker starts. It inherits the mask, so only the parent reacts."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # starting it later would unblock SIGINT
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _serve(pipe: connection.Connection) -> None:
    """Answer the parent's requests until it closes the pipe. This is a worker's main loop."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    import_mujoco_without_opengl()
    with suppress(EOFError, ConnectionError):  # the parent has gone
        try:
            pipe.send(None)
            workload = pipe.recv().unpack()
            pipe.send(None)
            while True:
                method, task = pipe.recv()
                pipe.send(method(workload, task))
        except ReplayError as error:
            pipe.send(ReplayError(str(error)))


def _end_with_parent() -> None:
    """Exit as soon as the parent ends or is killed, even in the middle of an episode."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

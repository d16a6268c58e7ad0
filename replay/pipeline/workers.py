"""Worker processes that can be lost one at a time.

A `ProcessPoolExecutor` fails all its work when one process dies, and Dask cannot stop a task that
hangs. So on both a thread hands each episode to a process of its own, and watches that.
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
from replay.pipeline.job import Job, Outcome

_SPAWN = multiprocessing.get_context("spawn")  # OpenGL and HDF5 do not survive a fork
_START_S = 300.0  # a cluster's file system can take minutes over the imports
_COMPILE_S = 60.0  # on top of a process's first episode
_EXIT_S = 5.0
# Starting and reaping change the state of the whole process. A finaliser may come in between.
_LOCK = threading.RLock()


class EpisodeTask(NamedTuple):
    number: int  # among the plan's entries
    kept: str | None = None  # the fingerprint of a result that may still be true


class Plan(NamedTuple):
    job: Job
    entries: list[Entry]

    def run(self, task: EpisodeTask) -> Outcome | None:
        return self.job.run(self.entries[task.number], task.kept)

    def episode_id(self, task: EpisodeTask) -> str:
        entry = self.entries[task.number]
        return entry.full_id(entry.source.label(entry.index).id)


class Order(NamedTuple):
    """All that a worker is sent, once. It reads the episodes itself."""

    packed_plan: bytes  # which only the same software can open
    software: dict[str, str]
    working_folder: Path
    dataset: Path
    video_dir: Path
    timeout_s: float

    @classmethod
    def of(cls, plan: Plan, dataset: Path, timeout_s: float) -> "Order":
        packed, here = zlib.compress(pickle.dumps(plan), 1), Path.cwd()
        return cls(packed, software(), here, here / dataset, here / plan.job.video_dir, timeout_s)

    def unpack(self) -> Plan:
        worker = f"The worker on {socket.gethostname()}"
        for name, own in software().items():
            if own != (wanted := self.software.get(name)):
                raise ReplayError(f"{worker} has {name} {own}, and this run has {wanted}.")
        for path in (self.working_folder, self.dataset):
            if not path.exists():
                raise ReplayError(f"{worker} cannot see {path}. It needs a shared file system.")
        os.chdir(self.working_folder)
        plan: Plan = pickle.loads(zlib.decompress(self.packed_plan))
        return plan


class Lost(Exception):
    """A worker gave no answer."""

    def __init__(self, how: str, episode_id: str | None = None) -> None:
        super().__init__(how, episode_id)
        self.how, self.episode_id = how, episode_id


class WorkerPool:
    """As many processes as there are threads that call `run`. They end when it does."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        self._workers: weakref.WeakSet[_Worker] = weakref.WeakSet()
        self._is_closed = False

    def __reduce__(self) -> tuple[type, tuple[Order]]:
        return WorkerPool, (self._order,)  # each machine has processes of its own

    def run(self, task: EpisodeTask) -> Outcome | None:
        try:
            outcome: Outcome | None = self._call(Plan.run, task)
        except Lost as lost:
            episode_id = None
            with suppress(Lost):  # in some formats even the name takes a read
                episode_id = self._call(Plan.episode_id, task)
            raise Lost(lost.how, episode_id) from None
        return outcome

    def close(self) -> None:
        with _LOCK:
            self._is_closed = True
            for worker in list(self._workers):
                worker.stop()

    def _call(self, method: Callable[[Plan, EpisodeTask], Any], task: EpisodeTask) -> Any:
        try:
            worker = self._idle.get_nowait()
        except Empty:
            worker = self._start()
        timeout_s = self._order.timeout_s + _COMPILE_S * (not worker.has_replayed)
        answer = worker.ask((method, task), timeout_s)
        worker.has_replayed |= isinstance(answer, Outcome)
        self._idle.put(worker)
        return answer

    def _start(self) -> "_Worker":
        for _ in range(2):  # once is bad luck
            with _LOCK:
                if self._is_closed:
                    raise ReplayError("The run has ended.")
                self._workers.add(worker := _Worker(self._order.video_dir))
            try:
                worker.answer(_START_S)
                worker.ask(self._order, _START_S)
            except Lost as lost:
                how = lost.how
            else:
                return worker
        raise ReplayError(
            f"No worker process starts: it {how}. A script has to call replay from under "
            '`if __name__ == "__main__":`.'
        )


class _Worker:
    def __init__(self, video_dir: Path) -> None:
        self.has_replayed = False
        self._pipe, theirs = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_serve, args=(theirs,), daemon=True)
        with theirs, _one_thread(), _without_ctrl_c():
            self._process.start()
        self.stop = weakref.finalize(self, _stop, self._process, video_dir)

    def ask(self, question: Any, timeout_s: float) -> Any:
        with suppress(OSError):  # then there is no answer either
            self._pipe.send(question)
        return self.answer(timeout_s)

    def answer(self, timeout_s: float) -> Any:
        # In slices, so that the time in which the whole run was suspended does not count.
        slices = math.ceil(timeout_s)
        try:
            if not any(self._pipe.poll(timeout_s / slices) for _ in range(slices)):
                self.stop()
                raise Lost(f"hung, and was stopped after {timeout_s:g} s")
            answer = self._pipe.recv()
        except (EOFError, OSError):
            connection.wait([self._process.sentinel], _EXIT_S)
            self.stop()
            code = self._process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise Lost(f"crashed ({cause})") from None
        if isinstance(answer, ReplayError):
            raise answer
        return answer


def _stop(process: multiprocessing.process.BaseProcess, video_dir: Path) -> None:
    with _LOCK:
        process.kill()
        process.join(_EXIT_S)
    remove_partials(video_dir, process.pid or 0)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Libraries read these as they load, which is before any code of ours runs in a worker."""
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
    """The parent alone answers it. A worker inherits the mask, so it holds during imports too."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # first, since it unblocks signals
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _serve(pipe: connection.Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    import_mujoco_without_opengl()
    with suppress(EOFError, ConnectionError):  # the parent has gone
        try:
            pipe.send(None)
            plan = pipe.recv().unpack()
            pipe.send(None)
            while True:
                method, task = pipe.recv()
                pipe.send(method(plan, task))
        except ReplayError as error:
            pipe.send(ReplayError(str(error)))


def _end_with_parent() -> None:
    """Even in the middle of an episode, and even if the parent was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

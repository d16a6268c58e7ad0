"""The public function `replay.evaluate`."""

import pickle
from collections.abc import Sequence
from pathlib import Path

from replay.core.errors import ReplayError
from replay.core.files import check_writable
from replay.evaluation import functions
from replay.evaluation.functions import UserFunction
from replay.evaluation.job import EvaluationJob
from replay.formats.dataset import Dataset
from replay.formats.hub import as_typed
from replay.pipeline import sampling
from replay.pipeline.episodes import RunOptions, run_episodes
from replay.pipeline.fingerprint import digest, model_files, software
from replay.pipeline.job import Videos
from replay.pipeline.journal import Results, open_journal
from replay.pipeline.load import AnyPath, Loader
from replay.pipeline.results import versions
from replay.pipeline.workers import Workload
from replay.report.evaluation import Evaluation, Rollout
from replay.report.success import success_by_task
from replay.report.writing import PAGE_FILE, REPORT_FILE, write_evaluation


def evaluate(
    path: AnyPath,
    policy: UserFunction,
    *,
    horizon: int | None = None,
    cameras: str | Sequence[str] | None = None,
    success: UserFunction | None = None,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
    out: AnyPath | None = None,
    videos: Videos = "none",
    jobs: int | None = 1,
    sample: int | None = None,
    seed: int = 0,
    resume: bool = False,
    timeout_s: float | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Evaluation:
    """Roll a policy out from each recorded start under `path`, as `replay evaluate` does.

    `policy` takes an observation and returns an action or a chunk of them. `success` takes the
    simulator's state and says whether the task is solved. Each is a function or `MODULE:NAME`.
    The other options are those of `verify`.
    """
    folder = None if out is None else Path(out)
    options = RunOptions(
        sample=sample,
        videos=videos,
        video_dir=Path(out or ".") / "videos",
        out=folder,
        resume=resume,
        progress=progress,
        jobs=jobs,
        timeout_s=timeout_s,
        scheduler=scheduler,
        stays_in_process=jobs == 1,
    )
    if horizon is not None and horizon < 1:
        raise ReplayError("horizon must be 1 or more.")
    if isinstance(cameras, str):
        cameras = [name.strip() for name in cameras.split(",") if name.strip() not in ("", "none")]
    loader, dataset = Loader.of(config, env, assets), Dataset(Path(path))
    entries = dataset.select(episodes)
    entries = entries if sample is None else sampling.draw(entries, sample, seed)
    own = [policy] if success is None else [policy, success]
    for function in own:
        _check(function, is_sent=jobs != 1 or bool(timeout_s or scheduler))
    settings = None
    if folder is not None:
        check_writable(folder)
        for name in (REPORT_FILE, PAGE_FILE):  # which could be mistaken for this run's if it fails
            (folder / name).unlink(missing_ok=True)
        sources = list(map(functions.source_of, own))
        settings = digest(software(), model_files(loader, None), sources, horizon, cameras)
    dataset.fetch(entries)
    loader.resolve_datasets(entries)
    job = EvaluationJob(
        loader, policy, success, horizon, cameras, videos, options.video_dir, settings, folder
    )
    with open_journal(folder, dataset.entries, Rollout) as journal:
        notes = run_episodes(journal, Workload(job, entries), dataset.path, options)
        results: list[Rollout] = list(Results(journal, entries))
    notes += [note for result in results for note in result.notes]
    report = Evaluation(
        path=as_typed(path),
        policy=functions.name_of(policy),
        versions=versions(),
        total_episodes=len(dataset.entries),
        success_by_task=success_by_task((result.task, result.solved) for result in results),
        episodes=results,
        notes=list(dict.fromkeys(notes)),
    )
    if folder is not None:
        write_evaluation(report, folder)
    return report


def _check(function: UserFunction, is_sent: bool) -> None:
    functions.load(function)
    try:
        pickle.dumps(function if is_sent else None)
    except Exception as error:  # a user's object may raise anything
        raise ReplayError(
            f"{functions.name_of(function)} cannot be sent to a worker. Name it as MODULE:NAME."
        ) from error

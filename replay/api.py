"""The public functions `verify` and `read_episodes`."""

from collections.abc import Iterator
from pathlib import Path

from replay.core.episode import Episode
from replay.formats.dataset import Dataset
from replay.pipeline.job import Videos
from replay.pipeline.load import AnyPath, Loader
from replay.pipeline.run import VerifyOptions, verified
from replay.report.model import Report


def read_episodes(
    path: AnyPath,
    *,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
) -> Iterator[Episode]:
    """Yield the episodes under `path`, one at a time. The options are those of `verify`."""
    loader = Loader.of(config, env, assets)
    entries = Dataset(Path(path)).select(episodes)
    return (loader.episode(entry, entry.source.read(entry.index)) for entry in entries)


def verify(
    path: AnyPath,
    *,
    config: AnyPath | None = None,
    env: AnyPath | None = None,
    assets: AnyPath | None = None,
    episodes: str | None = None,
    out: AnyPath | None = None,
    videos: Videos = "none",
    jobs: int | None = 1,
    open_loop_only: bool = False,
    progress: bool = False,
    save_env: AnyPath | None = None,
    junit: AnyPath | None = None,
    sample: int | None = None,
    seed: int = 0,
    resume: bool = False,
    timeout_s: float | None = None,
    scheduler: str | None = None,
    source: AnyPath | None = None,
    strict: bool = False,
) -> Report:
    """Replay the episodes under `path` and judge each, as `replay verify` does.

    If `out` is given, report.json, report.html, keep.txt and videos/ are written into that folder.
    Otherwise no report is written, and videos go to videos/. `junit` names a file for JUnit XML.
    A damaged episode gets a verdict and raises nothing. `ReplayError` is raised for invalid
    options, and for a path that holds no dataset.

    It runs in this process, unless `jobs` is above 1 or None (every core), or `timeout_s` or
    `scheduler` is given. `resume` reuses the results that an earlier run saved in `out`.
    `source` names the dataset that `path` was converted from, to check it against. With `strict`,
    an episode that is unverifiable or has a warning makes the report's `exit_code` 1.
    """
    options = VerifyOptions(
        episodes=episodes,
        sample=sample,
        seed=seed,
        open_loop_only=open_loop_only,
        videos=videos,
        video_dir=Path(out or ".") / "videos",
        out=None if out is None else Path(out),
        junit=None if junit is None else Path(junit),
        save_env=None if save_env is None else Path(save_env),
        resume=resume,
        progress=progress,
        jobs=jobs,
        timeout_s=timeout_s,
        scheduler=scheduler,
        strict=strict,
        stays_in_process=jobs == 1,
    )
    with verified(path, Loader.of(config, env, assets, source), options) as report:
        return report.model_copy(update={"episodes": list(report.episodes)})

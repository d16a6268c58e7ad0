"""The `replay` command. Each subcommand imports what it needs, which keeps `--help` quick."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replay import __version__
from replay.cli.options import (
    Assets,
    Config,
    DatasetPath,
    Env,
    Episodes,
    Form,
    Jobs,
    Junit,
    MotionSource,
    NewPath,
    OpenLoopOnly,
    Original,
    Out,
    Resume,
    Sample,
    SaveEnv,
    Scheduler,
    Seed,
    Strict,
    Style,
    Timeout,
    Videos,
    WhichVideos,
)
from replay.core.errors import ReplayError
from replay.core.files import DEFAULT_OUT
from replay.core.internal_errors import report_internal_error
from replay.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console

    from replay.report.evaluation import Evaluation
    from replay.report.model import Report

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _console() -> "Console":
    from rich.console import Console

    return Console(highlight=False, markup=False, emoji=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"replay-harness {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Replay a robot dataset's actions in MuJoCo and check that they produce its observations."""


@app.command()
def verify(
    path: DatasetPath,
    config: Config = None,
    env: Env = None,
    assets: Assets = None,
    episodes: Episodes = None,
    out: Out = None,
    videos: WhichVideos = Videos.none,
    jobs: Jobs = None,
    open_loop_only: OpenLoopOnly = False,
    junit: Junit = None,
    save_env: SaveEnv = None,
    sample: Sample = None,
    seed: Seed = 0,
    resume: Resume = False,
    timeout: Timeout = None,
    scheduler: Scheduler = None,
    source: Original = None,
    strict: Strict = False,
) -> None:
    """Replay each episode and judge it.

    Exits with 2 for wrong usage, unreadable input or an internal error, 1 if an episode is
    mismatched, 3 if none could be verified, and 0 otherwise.
    """
    _prepare_like_a_worker()
    from replay.pipeline.load import Loader
    from replay.pipeline.run import VerifyOptions, verified
    from replay.report.commands import diagnose_command
    from replay.report.summary import print_summary

    options = VerifyOptions(
        episodes=episodes,
        sample=sample,
        seed=seed,
        open_loop_only=open_loop_only,
        videos=videos.value,
        video_dir=(out or Path()) / "videos",
        out=out or DEFAULT_OUT,
        junit=junit,
        save_env=save_env,
        resume=resume,
        progress=True,
        jobs=jobs,
        timeout_s=timeout,
        scheduler=scheduler,
        strict=strict,
    )
    loader = Loader.of(config, env, assets, source)
    with _resumable(), verified(path, loader, options) as report:
        print_summary(report, _console())
        _print_outputs(report, out or DEFAULT_OUT)
        if advised := diagnose_command(report, out or DEFAULT_OUT):
            print(f"To find out why:\n  {printable(advised)}")
        raise typer.Exit(report.exit_code)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("replay: Interrupted. To continue, run it again with --resume.", file=sys.stderr)
        raise typer.Exit(130) from None


def _prepare_like_a_worker() -> None:
    """Use one thread and no OpenGL in this process, as the worker processes do."""
    from replay.core.startup import ONE_THREAD, import_mujoco_without_opengl

    os.environ.update(ONE_THREAD)
    import_mujoco_without_opengl()


def _print_outputs(report: "Report | Evaluation", folder: Path) -> None:
    print(printable(f"Report: {folder / 'report.json'}, and report.html beside it"))
    if videos := [Path(episode.video) for episode in report.episodes if episode.video]:
        print(
            printable(f"Video: {videos[0]}" if len(videos) == 1 else f"Videos: {videos[0].parent}")
        )


@app.command()
def diagnose(
    path: DatasetPath,
    config: Config = None,
    env: Env = None,
    assets: Assets = None,
    episodes: Episodes = None,
    out: Out = None,
    videos: WhichVideos = Videos.none,
    jobs: Annotated[
        int, typer.Option(metavar="N", min=1, help="Ignored: a diagnosis runs in one process.")
    ] = 1,
    open_loop_only: Annotated[
        bool, typer.Option("--open-loop-only", help="Ignored: a diagnosis needs one-step replay.")
    ] = False,
    source: Original = None,
) -> None:
    """Find the cause of a mismatch, and write a convention file under which the data passes.

    It examines a sample of the episodes. The exit codes are those of verify, for the data without
    the corrections that it finds.
    """
    from replay.core.startup import import_mujoco_without_opengl

    import_mujoco_without_opengl()
    from replay.diagnosis.api import diagnose_into
    from replay.pipeline.load import Loader
    from replay.report.summary import print_causes, print_summary

    folder, console = out or DEFAULT_OUT, _console()
    with console.status("Diagnosing"):
        loader, video_dir = Loader.of(config, env, assets, source), (out or Path()) / "videos"
        report = diagnose_into(path, loader, episodes, folder, videos.value, video_dir)
    print_summary(report, console, with_notes=False)
    console.print()
    print_causes(report, console, folder / "convention.toml")
    _print_outputs(report, folder)
    raise typer.Exit(report.exit_code)


@app.command()
def fix(
    path: DatasetPath,
    config: Annotated[
        Path, typer.Option(metavar="FILE", help="A convention file, as diagnose writes it.")
    ],
    out: NewPath,
    env: Env = None,
    assets: Assets = None,
    jobs: Jobs = None,
) -> None:
    """Write a corrected copy in the dataset's own format, and verify it.

    The exit codes are those of verify, for the copy.
    """
    _prepare_like_a_worker()
    from replay.editing import fix as editing
    from replay.report.summary import print_summary

    report = editing.fix(
        path, config=config, out=out, env=env, assets=assets, jobs=jobs, progress=True
    )
    print_summary(report, _console(), with_notes=False)
    print(printable(f"Copy: {out}"))
    raise typer.Exit(report.exit_code)


@app.command()
def convert(
    path: DatasetPath,
    to: Annotated[Form, typer.Option(help="Absolute targets, deltas, or joint targets.")],
    out: NewPath,
    rate_hz: Annotated[
        float | None, typer.Option(metavar="N", help="Actions per second. Default: as recorded.")
    ] = None,
    config: Config = None,
    env: Env = None,
    assets: Assets = None,
    report: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the report and keep.txt.")
    ] = DEFAULT_OUT,
    jobs: Jobs = None,
) -> None:
    """Write a copy with another form of actions, and prove each episode by replay.

    The exit codes are those of verify, for the copy.
    """
    _prepare_like_a_worker()
    from replay.editing import convert as editing
    from replay.report.summary import print_summary

    found = editing.convert(
        path,
        to=to.value,
        out=out,
        rate_hz=rate_hz,
        config=config,
        env=env,
        assets=assets,
        report=report,
        jobs=jobs,
        progress=True,
    )
    print_summary(found, _console(), with_notes=False)
    print(printable(f"Copy: {out}"))
    _print_outputs(found, report)
    raise typer.Exit(found.exit_code)


@app.command()
def evaluate(
    path: DatasetPath,
    policy: Annotated[
        str,
        typer.Option(metavar="MODULE:NAME", help="A function from an observation to actions."),
    ],
    horizon: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="The most steps. Default: twice the demo's, and at least 20 s."
        ),
    ] = None,
    cameras: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help="Cameras to render, or none. Default: the logged ones."),
    ] = None,
    success: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="A function that says if the task is solved."),
    ] = None,
    config: Config = None,
    env: Env = None,
    assets: Assets = None,
    episodes: Episodes = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the report and videos/.")
    ] = DEFAULT_OUT / "evaluation",
    videos: Annotated[
        Videos, typer.Option(help="Which episodes get a video. 'failed' means not solved.")
    ] = Videos.none,
    jobs: Annotated[
        int, typer.Option(metavar="N", min=1, help="Worker processes. Each loads the policy.")
    ] = 1,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Take N episodes at random.")
    ] = None,
    seed: Seed = 0,
    resume: Resume = False,
    timeout: Timeout = None,
    scheduler: Scheduler = None,
) -> None:
    """Roll a policy out from each recorded start, and count how often it solves the task.

    Exits with 2 for wrong usage, unreadable input or an exception, 3 if no episode could be rolled
    out, and 0 otherwise, however few are solved.
    """
    from replay.core.startup import import_mujoco_without_opengl

    import_mujoco_without_opengl()
    from replay.evaluation import api
    from replay.report.summary import print_evaluation

    with _resumable():
        report = api.evaluate(
            path,
            policy,
            horizon=horizon,
            cameras=cameras,
            success=success,
            config=config,
            env=env,
            assets=assets,
            episodes=episodes,
            out=out,
            videos=videos.value,
            jobs=jobs,
            sample=sample,
            seed=seed,
            resume=resume,
            timeout_s=timeout,
            scheduler=scheduler,
            progress=True,
        )
    print_evaluation(report, _console())
    _print_outputs(report, out)
    raise typer.Exit(report.exit_code)


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="The earlier report, or its folder.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The later report, or its folder.")],
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail if an episode passes but got weaker.")
    ] = False,
) -> None:
    """List the episodes that got worse, were lost or are new between two reports.

    Exits with 2 for a file that is not a report or after an internal error, 1 on a regression, 3 if
    no episode of B could be verified, and 0 otherwise.
    """
    from replay.cli.compare import print_comparison

    raise typer.Exit(print_comparison(first, second, strict))


@app.command()
def render(
    path: DatasetPath,
    config: Config = None,
    env: Env = None,
    assets: Assets = None,
    episodes: Episodes = None,
    style: Annotated[
        Style, typer.Option(help="'demo' has no overlays, and the best image quality.")
    ] = Style.divergence,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the videos to DIR/videos. Default: videos/."),
    ] = None,
    camera: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A logged camera, or for a demo one of the model's. Repeat it for several.",
        ),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="The size of the scene in pixels.")
    ] = None,
    speed: Annotated[
        float, typer.Option(metavar="X", help="The playback speed. 1 is real time.")
    ] = 1.0,
    source: Annotated[
        MotionSource,
        typer.Option(help="Whether a demo replays the actions or shows the logged states."),
    ] = MotionSource.actions,
    grid: Annotated[bool, typer.Option("--grid", help="Tile up to 16 demos in one video.")] = False,
    gif: Annotated[bool, typer.Option("--gif", help="Write a GIF instead of an MP4.")] = False,
) -> None:
    """Draw each episode's replay beside its log, or as a demo video.

    Exits with 2 for wrong usage, unreadable input or an internal error, 3 if nothing could be
    drawn, and 0 otherwise.
    """
    from replay.core.startup import import_mujoco_without_opengl

    import_mujoco_without_opengl()
    from replay.pipeline.load import Loader
    from replay.pipeline.render import RenderOptions, Skipped, draw_all

    options = RenderOptions(
        style.value, camera or (), _parse_size(size), speed, source.value, grid, gif
    )
    outcomes = []
    for item in draw_all(path, Loader.of(config, env, assets), episodes, out, options):
        print(item if isinstance(item, Skipped) else printable(f"Video: {item}"), flush=True)
        outcomes.append(item)
    if any(isinstance(item, Skipped) and item.fails_the_run for item in outcomes):
        raise typer.Exit(2)
    if not any(isinstance(item, Path) for item in outcomes):
        print("No episode could be drawn.")
        raise typer.Exit(3)


def _parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX,\u00d7]\s*(\d+)\s*", text)):
        raise ReplayError(f"--size must be a width and a height, such as 1280x720, not '{text}'.")
    return int(match[1]), int(match[2])


@app.command()
def inspect(
    path: DatasetPath,
    config: Config = None,
    env: Env = None,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save how it is read as a convention file.")
    ] = None,
) -> None:
    """Show what a dataset holds and how it is read."""
    from replay.cli.inspect import print_inspection
    from replay.pipeline.load import Loader

    if not print_inspection(path, Loader.of(config, env, None), _console(), write_config):
        raise typer.Exit(2)


@app.command()
def demo() -> None:
    """Record a few episodes, verify them, then plant a fault and diagnose it."""
    from replay.core.startup import import_mujoco_without_opengl

    import_mujoco_without_opengl()
    from replay.demo.run import run_demo

    if not run_demo(DEFAULT_OUT / "demo", _console()):
        raise typer.Exit(1)


def main() -> None:
    try:
        app(prog_name="replay")
    except (ReplayError, OSError) as error:
        print(f"replay: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # Python would exit with 1, which means a mismatch
        print(f"replay: {printable(report_internal_error(error))}", file=sys.stderr)
        sys.exit(2)

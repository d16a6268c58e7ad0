"""The `replay` command. Each subcommand imports what it needs, which keeps `--help` quick."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replay import __version__
from replay.cli.options import (
    DEFAULT_OUT,
    Assets,
    Config,
    DatasetPath,
    Env,
    Episodes,
    Jobs,
    Junit,
    MotionSource,
    OpenLoopOnly,
    Out,
    Resume,
    Sample,
    SaveEnv,
    Scheduler,
    Seed,
    Style,
    Timeout,
    Videos,
    WhichVideos,
)
from replay.core.errors import ReplayError
from replay.core.internal_errors import report_internal_error
from replay.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console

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


def _print_version(is_asked: bool) -> None:
    if is_asked:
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
) -> None:
    """Replay each episode and judge it.

    Exits with 2 for wrong usage or unreadable input, 1 if an episode is mismatched, 3 if none
    could be verified, and 0 otherwise.
    """
    _prepare_like_a_worker()
    from replay.pipeline.load import Loader
    from replay.pipeline.run import VerifyOptions, verified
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
    )
    try:
        with verified(path, Loader.of(config, env, assets), options) as report:
            print_summary(report, _console())
            _print_outputs(report, out or DEFAULT_OUT)
            if report.counts["mismatched"]:
                print("To find out why, run the same with: replay diagnose")
            raise typer.Exit(report.exit_code)
    except KeyboardInterrupt:
        print("replay: Interrupted. To go on, run the same with --resume.", file=sys.stderr)
        raise typer.Exit(130) from None


def _prepare_like_a_worker() -> None:
    from replay.core.startup import ONE_THREAD, import_mujoco_without_opengl

    os.environ.update(ONE_THREAD)
    import_mujoco_without_opengl()


def _print_outputs(report: "Report", folder: Path) -> None:
    print(printable(f"Report: {folder / 'report.json'}, and report.html beside it"))
    if drawn := [Path(episode.video) for episode in report.episodes if episode.video]:
        print(printable(f"Video: {drawn[0]}" if len(drawn) == 1 else f"Videos: {drawn[0].parent}"))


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
        int, typer.Option(metavar="N", min=1, help="Not used: the sample is small.")
    ] = 1,
    open_loop_only: Annotated[
        bool, typer.Option("--open-loop-only", help="Not used: a diagnosis needs single steps.")
    ] = False,
) -> None:
    """Name the cause of a mismatch, and write the convention under which the data passes.

    It looks at a sample. The exit codes are those of verify, for the data as it is declared.
    """
    from replay.core.startup import import_mujoco_without_opengl

    import_mujoco_without_opengl()
    from replay.diagnosis.api import diagnose_into
    from replay.pipeline.load import Loader
    from replay.report.summary import print_causes, print_summary

    folder, console = out or DEFAULT_OUT, _console()
    with console.status("Diagnosing"):
        loader, video_dir = Loader.of(config, env, assets), (out or Path()) / "videos"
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
    out: Annotated[Path, typer.Option(metavar="NEW_PATH", help="The copy. It must not exist.")],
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
def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="The earlier report, or its folder.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The later one.")],
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail where a sound episode got weaker.")
    ] = False,
) -> None:
    """List the episodes that got worse, were lost or are new between two reports.

    Exits with 2 for a file that is no report, 1 on a regression, 3 if B could verify no episode,
    and 0 otherwise.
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
        Style, typer.Option(help="Demo has no overlays, and the best looks.")
    ] = Style.divergence,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Videos go to DIR/videos. Without it: videos/."),
    ] = None,
    camera: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A logged camera, or for a demo the model's. Repeat it for several.",
        ),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="Of the scene, in pixels.")
    ] = None,
    speed: Annotated[float, typer.Option(metavar="X", help="Times true speed.")] = 1.0,
    source: Annotated[MotionSource, typer.Option(help="What moves a demo.")] = MotionSource.actions,
    grid: Annotated[bool, typer.Option("--grid", help="Up to 16 demos in one video.")] = False,
    gif: Annotated[bool, typer.Option("--gif", help="A GIF, and not H.264.")] = False,
) -> None:
    """Draw each episode's replay beside its log, or as a demo video.

    Exits with 2 for wrong usage or unreadable input, 3 if nothing could be drawn, and 0 otherwise.
    """
    from replay.core.startup import import_mujoco_without_opengl

    import_mujoco_without_opengl()
    from replay.pipeline.load import Loader
    from replay.pipeline.render import RenderOptions, Skipped, draw_all

    options = RenderOptions(style.value, camera or (), _size(size), speed, source.value, grid, gif)
    drawn = []
    for item in draw_all(path, Loader.of(config, env, assets), episodes, out, options):
        print(item if isinstance(item, Skipped) else printable(f"Video: {item}"), flush=True)
        drawn.append(item)
    if any(isinstance(item, Skipped) and item.fails_the_run for item in drawn):
        raise typer.Exit(2)
    if not any(isinstance(item, Path) for item in drawn):
        print("No episode could be drawn.")
        raise typer.Exit(3)


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX,\u00d7]\s*(\d+)\s*", text)):
        raise ReplayError(f"--size is a width and a height, such as 1280x720, and not '{text}'.")
    return int(match[1]), int(match[2])


@app.command()
def inspect(
    path: DatasetPath,
    config: Config = None,
    env: Env = None,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write that reading as a convention file.")
    ] = None,
) -> None:
    """Show what a dataset holds and how it is read."""
    from replay.cli.inspect import print_inspection
    from replay.pipeline.load import Loader

    if not print_inspection(path, Loader.of(config, env, None), _console(), write_config):
        raise typer.Exit(2)


@app.command()
def demo() -> None:
    """Record episodes, verify them, and name a planted fault."""
    from replay.core.startup import import_mujoco_without_opengl

    import_mujoco_without_opengl()
    from replay.demo.story import run_demo

    if not run_demo(DEFAULT_OUT / "demo", _console()):
        raise typer.Exit(1)


def main() -> None:
    try:
        app(prog_name="replay")
    except (ReplayError, OSError) as error:
        print(f"replay: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # Python's own exit code, 1, would claim a mismatch
        print(f"replay: {printable(report_internal_error(error))}", file=sys.stderr)
        sys.exit(2)

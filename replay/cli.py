"""The `replay` command. Each subcommand imports what it needs, which keeps `--help` quick."""

import sys
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replay import __version__
from replay.errors import ReplayError
from replay.report.text import printable

if TYPE_CHECKING:
    from rich.console import Console

DEFAULT_OUT = Path("replay-out")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Videos(str, Enum):
    none = "none"
    failed = "failed"
    all = "all"


DatasetPath = Annotated[Path, typer.Argument(metavar="PATH", help="A dataset file or folder.")]
Config = Annotated[
    str | None, typer.Option(metavar="NAME|FILE", help="A preset or a convention file.")
]
Env = Annotated[
    str | None,
    typer.Option(metavar="NAME|DIR", help="The environment, if the dataset does not name it."),
]
Assets = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder that holds the model's own meshes.")
]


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
    episodes: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="Positions (0, 0:10, 1,4), ids, or masks (mask:train)."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help=f"Where report.json and videos/ go. Without it: {DEFAULT_OUT}/ and videos/.",
        ),
    ] = None,
    videos: Annotated[
        Videos, typer.Option(help="Draw divergence videos. Failed means not reproduced.")
    ] = Videos.none,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, help="Worker processes.")] = 1,
    open_loop_only: Annotated[
        bool,
        typer.Option("--open-loop-only", help="Twice as fast, but cannot tell drift from a fault."),
    ] = False,
    save_env: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save an unknown robot's fitted model.")
    ] = None,
) -> None:
    """Replay each episode and judge it.

    Exits with 2 for wrong usage or unreadable input, 1 if an episode is mismatched, 3 if none
    could be verified, and 0 otherwise.
    """
    from replay import api
    from replay.files import check_writable
    from replay.report.model import REPORT_FILE, write_report
    from replay.report.summary import print_summary
    from replay.startup import import_mujoco_without_opengl

    import_mujoco_without_opengl()
    check_writable(out or DEFAULT_OUT)
    report = api.verify(
        path,
        config=config,
        env=env,
        assets=assets,
        episodes=episodes,
        out=out,
        videos=videos.value,
        jobs=jobs,
        open_loop_only=open_loop_only,
        progress=True,
        save_env=save_env,
    )
    if out is None:
        write_report(report, DEFAULT_OUT / REPORT_FILE)
    print_summary(report, _console())
    print(printable(f"Report: {(out or DEFAULT_OUT) / REPORT_FILE}"))
    if drawn := [Path(episode.video) for episode in report.episodes if episode.video]:
        print(printable(f"Video: {drawn[0]}" if len(drawn) == 1 else f"Videos: {drawn[0].parent}"))
    raise typer.Exit(report.exit_code)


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
    from replay.inputs import Reading
    from replay.inspection import print_inspection

    if not print_inspection(path, Reading.of(config, env, None), _console(), write_config):
        raise typer.Exit(2)


@app.command()
def demo() -> None:
    """Record episodes, verify them, and catch a planted fault."""
    from replay.startup import import_mujoco_without_opengl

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

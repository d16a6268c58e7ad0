"""The command's arguments and options, with their help."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_OUT = Path("replay-out")


class Videos(str, Enum):
    none = "none"
    failed = "failed"
    all = "all"


class Style(str, Enum):
    divergence = "divergence"
    demo = "demo"


class MotionSource(str, Enum):
    actions = "actions"
    states = "states"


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
Episodes = Annotated[
    str | None,
    typer.Option(metavar="SPEC", help="Positions (0, 0:10, 1,4), ids, or masks (mask:train)."),
]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help=f"Where the report and videos/ go. Without it: {DEFAULT_OUT}/ and videos/.",
    ),
]
WhichVideos = Annotated[
    Videos, typer.Option(help="Draw divergence videos. Failed means not reproduced.")
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Worker processes. Default: every core.")
]
OpenLoopOnly = Annotated[
    bool,
    typer.Option("--open-loop-only", help="Twice as fast, but cannot tell drift from a fault."),
]
Junit = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the verdicts as JUnit XML.")
]
SaveEnv = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Save an unknown robot's fitted model.")
]
Sample = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Verify N episodes at random, and estimate the rest."),
]
Seed = Annotated[int, typer.Option(metavar="N", help="Which sample is drawn.")]
Resume = Annotated[
    bool, typer.Option("--resume", help="Keep the results in --out that are still true.")
]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="When an episode's worker counts as hung. Default: 900."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")
]

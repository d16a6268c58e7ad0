"""The arguments and options that the subcommands share, with their help texts."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from replay.core.files import DEFAULT_OUT


class Videos(str, Enum):
    none = "none"
    failed = "failed"
    all = "all"


class Form(str, Enum):
    absolute = "absolute"
    delta = "delta"
    joints = "joints"


class Style(str, Enum):
    divergence = "divergence"
    demo = "demo"


class MotionSource(str, Enum):
    actions = "actions"
    states = "states"


DatasetPath = Annotated[
    Path,
    typer.Argument(metavar="PATH", help="A dataset file or folder, or hf://datasets/OWNER/NAME."),
]
Config = Annotated[
    str | None, typer.Option(metavar="NAME|FILE", help="A preset or a convention file.")
]
Env = Annotated[
    str | None,
    typer.Option(metavar="NAME|PATH", help="The environment, or a robot's URDF or MJCF."),
]
Assets = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder with the meshes that the model needs.")
]
Original = Annotated[
    Path | None,
    typer.Option("--source", metavar="ORIGINAL", help="The dataset that PATH was converted from."),
]
Episodes = Annotated[
    str | None,
    typer.Option(metavar="SPEC", help="Positions (0, 0:10, 1,4), ids, or masks (mask:train)."),
]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help=f"The folder for the report and videos/. Default: {DEFAULT_OUT}/ and videos/.",
    ),
]
NewPath = Annotated[
    Path, typer.Option(metavar="NEW_PATH", help="Where to write the copy. It must not exist.")
]
WhichVideos = Annotated[
    Videos, typer.Option(help="Which episodes get a video. 'failed' means not reproduced.")
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Worker processes. Default: one per core.")
]
OpenLoopOnly = Annotated[
    bool,
    typer.Option(
        "--open-loop-only", help="Up to twice as fast, but cannot tell drift from a fault."
    ),
]
Junit = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the verdicts as JUnit XML.")
]
SaveEnv = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Save the servos and kinematics that are fitted."),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Also fail if an episode is unverifiable or has a warning.")
]
Sample = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Verify N episodes at random, and estimate the rest."),
]
Seed = Annotated[int, typer.Option(metavar="N", help="The random seed for --sample.")]
Resume = Annotated[
    bool, typer.Option("--resume", help="Reuse the results in --out that are still valid.")
]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="The time limit for one episode. Default: 900."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")
]

import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import replay
from replay.cli import main

SOUND = ("reproduced", "drifted")
HUMAN = "rlds/can-tfrecord/human_dc29b40a/1.0.0"
SAC = "rlds/can-tfrecord/synthetic_stochastic_sac_afe13968/1.0.0"
ROBOMIMIC_RLDS = "rlds/robomimic-can-mg/can_mg_low_dim/1.0.0"
TWO_PANDAS = ["Panda", "Panda"]


def first(path, **options):
    return replay.verify(path, episodes="0", **options).episodes[0]


def first_episode(path, **options):
    return next(replay.read_episodes(path, **options))


def convention(text, name="convention.toml"):
    Path(name).write_text(f"version = 1\n{text}\n")
    return name


def mentions(notes, words):
    return any(words in note for note in notes)


def run_python(*arguments, **environment):
    """Run a new Python, without the MUJOCO_GL that importing robosuite leaves in this process."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=inherited | {"COLUMNS": "200"} | environment,
        check=False,
    )


def call_replay(*arguments):
    """Run the command in this process, which is seconds quicker than `run_replay`."""
    argv, out, errors, code = ["replay", *map(str, arguments)], StringIO(), StringIO(), 0
    with (
        patch.object(sys, "argv", argv),
        patch.dict(os.environ, COLUMNS="200"),
        redirect_stdout(out),
        redirect_stderr(errors),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    return subprocess.CompletedProcess(argv, code, out.getvalue(), errors.getvalue())


def run_replay(*arguments, **environment):
    """Run the command in a new process."""
    done = run_python("-m", "replay", *arguments, **environment)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def corrections_file(*corrections):
    return convention("corrections = [\n" + "".join(f"{{ {c} }},\n" for c in corrections) + "]")

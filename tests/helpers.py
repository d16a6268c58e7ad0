import os
import subprocess
import sys
from pathlib import Path

import replay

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
    """In a new process, without the MUJOCO_GL that importing robosuite leaves in this one."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=inherited | {"COLUMNS": "200"} | environment,
        check=False,
    )


def run_replay(*arguments, **environment):
    done = run_python("-m", "replay", *arguments, **environment)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def corrections_file(*corrections):
    return convention("corrections = [\n" + "".join(f"{{ {c} }},\n" for c in corrections) + "]")

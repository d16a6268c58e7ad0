"""Running the image checks on a recording, and asserting the causes that they find."""

from dataclasses import replace
from pathlib import Path

from replay.backends.registry import make_replayer
from replay.diagnosis.images.check import check_images
from replay.formats.dataset import Dataset
from replay.pipeline.load import Loader
from tests.helpers import run_python
from tests.support import image_faults

FLIP, CHANNELS, LAG = "image_flip", "image_channels", "image_lag"


def load(path):
    entry, reading = Dataset(path).select("0")[0], Loader.of(None, None, None)
    return reading.episode(entry, entry.source.read(entry.index))


def check(path, *faults, **frames):
    """With `frames`, those cameras' frames and no others, after the faults."""
    episode = load(path)
    if frames:
        episode = showing(episode, *faults, **frames)
    return check_images(make_replayer(episode))


def showing(episode, *faults, **frames):
    changed = {camera: image_faults.applied(own, faults) for camera, own in frames.items()}
    return replace(episode, image_loaders={c: own.__getitem__ for c, own in changed.items()})


def assert_causes(result, expected):
    """`expected` has words of each kind's message."""
    assert sorted(cause.kind for cause in result.causes) == sorted(expected), result
    for cause in result.causes:
        assert expected[cause.kind] in cause.message
        assert "which the search did not use" in cause.proof
        assert cause.remedy


def record_by(call):
    """In a new process, because these renderers choose their OpenGL when they are imported."""
    script = f"from tests.support.image_faults import *; {call}"
    done = run_python("-c", script, MUJOCO_GL="egl", PYTHONPATH=str(Path(__file__).parents[2]))
    assert done.returncode == 0, done.stderr

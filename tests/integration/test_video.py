"""The video writer and the OpenGL setup, with the real ffmpeg and Mesa."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import replay
from replay.video import gl
from replay.video.writer import write_video


def test_an_encoder_that_fails_leaves_no_file(monkeypatch):
    start = subprocess.Popen

    def with_little_disk(command, **options):
        return start(["sh", "-c", 'ulimit -f 8; exec "$@"', "-", *command], **options)

    monkeypatch.setattr(subprocess, "Popen", with_little_disk)
    noise = np.random.default_rng(0).integers(0, 255, (3, 64, 96, 3), np.uint8)
    with pytest.raises(replay.ReplayError, match=r"Cannot write out/a\.mp4"):
        write_video(noise, Path("out/a.mp4"), 20, "best")
    assert list(Path("out").iterdir()) == []


def test_mesas_software_device_is_known_as_such():
    gl.require_opengl()
    egl = pytest.importorskip("mujoco.egl").EGL
    if not list(Path("/usr/share/glvnd/egl_vendor.d").glob("*mesa*")):
        pytest.skip("Mesa is not installed")
    assert sum(gl.is_software(egl, device) for device in egl.eglQueryDevicesEXT()) == 1

"""The names of video files, and the choice of an OpenGL device."""

from types import SimpleNamespace

from replay.video import gl
from replay.video.divergence import (
    video_name,
)


def test_an_id_cannot_steer_the_file_name():
    assert video_name(3, "../../x y/$(z)") == "0003-.._.._x_y_z_.mp4"
    assert len(video_name(3, "é" * 999 + "a" * 999)) < 100


def test_a_gpu_is_tried_before_the_software_device(monkeypatch):
    egl = SimpleNamespace(eglQueryDevicesEXT=lambda: ["software", "gpu 0", "gpu 1"])
    monkeypatch.setattr(gl, "is_software", lambda _, device: device == "software")
    with gl._gpus_first(egl):
        assert egl.eglQueryDevicesEXT() == ["gpu 0", "gpu 1", "software"]

"""An OpenGL context that needs no screen and no setting by the user."""

import os
import sys
from ctypes.util import find_library
from importlib import import_module
from typing import Any

from replay.errors import NoOpenGL

_BACKENDS = {"egl": "egl", "osmesa": "osmesa", "glfw": "glfw", "glx": "glfw", "cgl": "cgl"}


def _backend() -> str:
    # `mujoco.GLContext` is fixed when mujoco is imported, and by default wants a display.
    if chosen := os.environ.get("MUJOCO_GL", "").strip().lower():
        if chosen not in _BACKENDS:
            raise ImportError(f"MUJOCO_GL is '{chosen}'")
        return _BACKENDS[chosen]
    if sys.platform == "linux":
        return "osmesa" if find_library("OSMesa") and not find_library("EGL") else "egl"
    return "cgl" if sys.platform == "darwin" else "glfw"


def make_context(width: int, height: int) -> Any:
    try:
        context = import_module(f"mujoco.{_backend()}").GLContext(width, height)
        context.make_current()
    except Exception as error:  # PyOpenGL reports a missing library in several ways
        raise NoOpenGL(
            f"No video can be drawn without OpenGL ({' '.join(str(error).split())[:80]}). "
            "On Debian or Ubuntu: apt-get install libegl1 libgl1-mesa-dri."
        ) from error
    return context

"""An OpenGL context that needs no screen and no setting by the user."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from ctypes.util import find_library
from functools import cache
from importlib import import_module
from textwrap import shorten
from typing import Any
from unittest.mock import patch

from replay.core.errors import NoOpenGL

_BACKENDS = {"egl": "egl", "osmesa": "osmesa", "glfw": "glfw", "glx": "glfw", "cgl": "cgl"}
# By MUJOCO_GL. A second attempt fails in other words, and a report should have the line once.
_first_causes: dict[str | None, str] = {}


@cache
def _default_backend() -> str:
    if sys.platform == "linux":
        return "osmesa" if not find_library("EGL") and find_library("OSMesa") else "egl"
    return "cgl" if sys.platform == "darwin" else "glfw"


def _backend() -> str:
    # `mujoco.GLContext` is fixed when mujoco is imported, and by default wants a display.
    if chosen := os.environ.get("MUJOCO_GL", "").strip().lower():
        if chosen not in _BACKENDS:
            raise ImportError(f"MUJOCO_GL is '{chosen}'")
        return _BACKENDS[chosen]
    return _default_backend()


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # PyOpenGL reports a missing library in several ways
        own = shorten(str(error), 80, placeholder="...")
        cause = _first_causes.setdefault(os.environ.get("MUJOCO_GL"), own)
        raise NoOpenGL(
            f"No video can be drawn without OpenGL ({cause}). "
            "On Debian or Ubuntu: apt-get install libegl1 libgl1-mesa-dri."
        ) from error


def is_software(egl: Any, device: Any) -> bool:
    if not (address := egl.eglGetProcAddress("eglQueryDeviceStringEXT")):
        return False
    query = ctypes.CFUNCTYPE(ctypes.c_char_p, egl.EGLDeviceEXT, egl.EGLint)(address)
    return b"EGL_MESA_device_software" in (query(device, int(egl.EGL_EXTENSIONS)) or b"")


def _gpus_first(egl: Any) -> Any:
    """mujoco takes the first device that starts, and drivers list them in any order."""
    devices = sorted(egl.eglQueryDevicesEXT(), key=lambda device: is_software(egl, device))
    return patch.object(egl, "eglQueryDevicesEXT", lambda: devices)


def make_context(width: int, height: int) -> Any:
    with explained():
        backend = _backend()
        module = import_module(f"mujoco.{backend}")
        is_ours_to_choose = backend == "egl" and "MUJOCO_EGL_DEVICE_ID" not in os.environ
        # mujoco's finaliser prints a traceback if the context failed before it had this attribute.
        kind = type("GLContext", (module.GLContext,), {"_context": None})
        with _gpus_first(module.EGL) if is_ours_to_choose else nullcontext():
            context = kind(width, height)
        context.make_current()
    return context


def require_opengl() -> None:
    """Before work that would be wasted without it."""
    make_context(1, 1).free()

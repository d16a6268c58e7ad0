"""Creating an OpenGL context without a display, and without any setup by the user."""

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
# The first error for each value of MUJOCO_GL. Later attempts fail with a different message, and a
# report should list the failure only once.
_first_errors: dict[str | None, str] = {}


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
def as_no_opengl() -> Iterator[None]:
    """Turn any error into a `NoOpenGL` that says what to install."""
    try:
        yield
    except Exception as error:  # PyOpenGL reports a missing library in several ways
        message = shorten(str(error), 80, placeholder="...")
        cause = _first_errors.setdefault(os.environ.get("MUJOCO_GL"), message)
        raise NoOpenGL(
            f"No video can be drawn without OpenGL ({cause}). "
            "On Debian or Ubuntu: apt-get install libegl1 libgl1-mesa-dri."
        ) from error


def is_software(egl: Any, device: Any) -> bool:
    """Return whether the EGL device is Mesa's software renderer."""
    if not (address := egl.eglGetProcAddress("eglQueryDeviceStringEXT")):
        return False
    query = ctypes.CFUNCTYPE(ctypes.c_char_p, egl.EGLDeviceEXT, egl.EGLint)(address)
    return b"EGL_MESA_device_software" in (query(device, int(egl.EGL_EXTENSIONS)) or b"")


def _gpus_first(egl: Any) -> Any:
    """Return a context manager within which EGL lists GPUs before software devices.

    MuJoCo takes the first device that starts, and drivers list them in any order.
    """
    devices = sorted(egl.eglQueryDevicesEXT(), key=lambda device: is_software(egl, device))
    return patch.object(egl, "eglQueryDevicesEXT", lambda: devices)


def make_context(width: int, height: int) -> Any:
    """Return a new OpenGL context that is current, or raise `NoOpenGL`."""
    with as_no_opengl():
        backend = _backend()
        module = import_module(f"mujoco.{backend}")
        should_pick_device = backend == "egl" and "MUJOCO_EGL_DEVICE_ID" not in os.environ
        # mujoco's finaliser prints a traceback if the context failed before it had this attribute.
        context_class = type("GLContext", (module.GLContext,), {"_context": None})
        with _gpus_first(module.EGL) if should_pick_device else nullcontext():
            context = context_class(width, height)
        context.make_current()
    return context


def require_opengl() -> None:
    """Raise `NoOpenGL` now, before work that would be wasted without OpenGL."""
    make_context(1, 1).free()

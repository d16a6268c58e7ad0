"""MuJoCo's C functions and live arrays, for compiled code."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import mujoco
import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numpy.typing import NDArray

from replay.backends.physics.layout import Layout
from replay.core.arrays import Floats
from replay.core.errors import ReplayError

_POINTER = types.uintp
_MARKER = 0x1A2B3C  # a value that no other field of mjData holds
_MAX_CONTACTS = 10_000


def _c_function(name: str, *argument_types: types.Type) -> types.ExternalFunction:
    """Return a function of the MuJoCo library that the Python bindings have loaded.

    Wheels and conda keep that library in different places. A symbol lookup in one of the bindings'
    extension modules also searches the libraries that it links to, so no path is needed. Windows
    does not search those, but it finds a loaded library by its name.
    """
    library = "mujoco.dll" if sys.platform == "win32" else mujoco._functions.__file__
    try:
        function = ctypes.CDLL(library)[name]
    except (OSError, AttributeError) as error:
        raise ReplayError(
            f"Cannot find {name} in MuJoCo's C library ({error}). "
            "Reinstall mujoco from PyPI or conda-forge."
        ) from error
    add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    return types.ExternalFunction(name, types.void(*argument_types))


mj_step = _c_function("mj_step", _POINTER, _POINTER)
mj_step1 = _c_function("mj_step1", _POINTER, _POINTER)
mj_step2 = _c_function("mj_step2", _POINTER, _POINTER)
mj_fullM = _c_function("mj_fullM", _POINTER, _POINTER, _POINTER)
mj_jacSite = _c_function("mj_jacSite", _POINTER, _POINTER, _POINTER, _POINTER, types.intc)
mj_integratePos = _c_function("mj_integratePos", _POINTER, _POINTER, _POINTER, types.float64)


class Physics(NamedTuple):
    """Views into one model and its data. The caller must keep both alive."""

    model: int
    data: int
    qpos: Floats
    qvel: Floats
    ctrl: Floats
    bias_forces: Floats
    sparse_inertia: Floats
    site_position_m: Floats
    site_rotation: Floats
    contact_count: NDArray[np.int32]  # (1,)
    contact_geoms: NDArray[np.int32]  # (_MAX_CONTACTS, 2)
    warning_counts: NDArray[np.int32]
    # Scratch space.
    jacobian: Floats  # (6, nv)
    inertia: Floats  # (nv, nv)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        # A copy of the addresses would step the original, or freed memory.
        raise ReplayError("A replay through stock robosuite cannot be copied or pickled.")


def bind(model: mujoco.MjModel, data: mujoco.MjData) -> Physics:
    """Return views into `data` for compiled code. This resets `data`."""
    contact_count, contact_geoms = _contact_views(model, data)
    return Physics(
        model._address,
        data._address,
        data.qpos,
        data.qvel,
        data.ctrl,
        data.qfrc_bias,
        data.qM,
        data.site_xpos,
        data.site_xmat.reshape(-1, 3, 3),
        contact_count,
        contact_geoms,
        data.warning.number,
        np.zeros((6, model.nv)),
        np.zeros((model.nv, model.nv)),
    )


class BoundSimulator:
    """A simulator that owns the data that compiled code steps. It can be copied and pickled."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.data = mujoco.MjData(layout.model)
        self._physics = bind(layout.model, self.data)

    @property
    def _controller_state(self) -> NDArray[Any]:
        """Return the array in which the controllers keep what they remember between actions."""
        raise NotImplementedError

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that brings the simulator back to its present state."""
        model, whole = self.layout.model, mujoco.mjtState.mjSTATE_INTEGRATION
        state, remembered = (
            np.empty(mujoco.mj_stateSize(model, whole)),
            self._controller_state.copy(),
        )
        mujoco.mj_getState(model, self.data, state, whole)

        def restore() -> None:
            mujoco.mj_setState(model, self.data, state, whole)
            self._controller_state[:] = remembered

        return restore

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_physics": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Bind the copy to new data, and then restore the state, since `bind` resets it."""
        self.__dict__.update(state)
        copied, self.data = self.data, mujoco.MjData(self.layout.model)
        self._physics = bind(self.layout.model, self.data)
        for name in ("qpos", "qvel", "act", "qacc_warmstart"):
            getattr(self.data, name)[:] = getattr(copied, name)


def _int32_view(address: int, count: int) -> NDArray[np.int32]:
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_int32)), (count,))


def _contact_views(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[Any, Any]:
    """Return live views of the number of contacts and of each contact's two geoms.

    The bindings only give a copy of `ncon`, and cut `contact` to that length. The fields' offsets
    change between releases, so they are found in the struct itself.
    """
    fields = _int32_view(data._address, (data.energy.ctypes.data - data._address) // 4)
    data.ncon = _MARKER
    (offset,) = np.flatnonzero(fields == _MARKER)
    data.ncon = 0
    for _ in range(2):
        mujoco.mj_addContact(model, data, mujoco.MjContact())
    geoms = data.contact.geom  # contacts always start at the bottom of the arena
    stride = geoms.strides[0] // 4
    contacts = _int32_view(geoms.ctypes.data, _MAX_CONTACTS * stride).reshape(-1, stride)
    mujoco.mj_resetData(model, data)
    return fields[offset : offset + 1], contacts[:, :2]

"""MuJoCo's C functions and live arrays, for compiled code."""

import ctypes
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import mujoco
import numpy as np
from llvmlite.binding import load_library_permanently
from numba import types
from numpy.typing import NDArray

from replay.backends.physics.layout import Layout
from replay.core.arrays import Floats
from replay.core.errors import ReplayError

_PACKAGE = Path(mujoco.__file__).parent
_LIBRARY = next(path for pattern in ("libmujoco*", "mujoco.dll") for path in _PACKAGE.glob(pattern))
load_library_permanently(str(_LIBRARY))

_POINTER = types.uintp
mj_step = types.ExternalFunction("mj_step", types.void(_POINTER, _POINTER))
mj_step1 = types.ExternalFunction("mj_step1", types.void(_POINTER, _POINTER))
mj_step2 = types.ExternalFunction("mj_step2", types.void(_POINTER, _POINTER))
mj_fullM = types.ExternalFunction("mj_fullM", types.void(*[_POINTER] * 3))
mj_jacSite = types.ExternalFunction("mj_jacSite", types.void(*[_POINTER] * 4, types.intc))
mj_integratePos = types.ExternalFunction(
    "mj_integratePos", types.void(*[_POINTER] * 3, types.float64)
)

_PROBE_CONTACTS = 0x1A2B3C
_MOST_CONTACTS = 10_000


class Physics(NamedTuple):
    """Views into one model and its data, which the holder must keep alive."""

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
    contact_geoms: NDArray[np.int32]  # (most, 2)
    warning_counts: NDArray[np.int32]
    # Scratch space.
    jacobian: Floats  # (6, nv)
    inertia: Floats  # (nv, nv)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        # A copy of the addresses would step the original, or freed memory.
        raise ReplayError("A replay through stock robosuite cannot be copied or pickled.")


def bind(model: mujoco.MjModel, data: mujoco.MjData) -> Physics:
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
    """Owns the data that compiled code steps, and can be copied and pickled."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.data = mujoco.MjData(layout.model)
        self._physics = bind(layout.model, self.data)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_physics": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy needs views into its own data, and `bind` resets the data that it is given."""
        self.__dict__.update(state)
        copied, self.data = self.data, mujoco.MjData(self.layout.model)
        self._physics = bind(self.layout.model, self.data)
        for name in ("qpos", "qvel", "act", "qacc_warmstart"):
            getattr(self.data, name)[:] = getattr(copied, name)


def _int32_view(address: int, count: int) -> NDArray[np.int32]:
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_int32)), (count,))


def _contact_views(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[Any, Any]:
    """The bindings copy `ncon` and size `contact` by it; compiled code needs both live.

    Their offsets change between releases, so they are found in the struct itself.
    """
    fields = _int32_view(data._address, (data.energy.ctypes.data - data._address) // 4)
    data.ncon = _PROBE_CONTACTS
    (offset,) = np.flatnonzero(fields == _PROBE_CONTACTS)
    data.ncon = 0
    for _ in range(2):
        mujoco.mj_addContact(model, data, mujoco.MjContact())
    geoms = data.contact.geom  # contacts always start at the bottom of the arena
    stride = geoms.strides[0] // 4
    contacts = _int32_view(geoms.ctypes.data, _MOST_CONTACTS * stride).reshape(-1, stride)
    mujoco.mj_resetData(model, data)
    return fields[offset : offset + 1], contacts[:, :2]

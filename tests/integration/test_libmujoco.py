"""MuJoCo's C library is found wherever it is installed."""

import os
import sys
from pathlib import Path

import mujoco
import pytest

from tests.helpers import run_python

ONE_STEP = """
import mujoco, numba
from replay.backends.physics.libmujoco import mj_step

model = mujoco.MjModel.from_xml_string("<mujoco><option timestep='0.25'/></mujoco>")
data = mujoco.MjData(model)
numba.njit(lambda model, data: mj_step(model, data))(model._address, data._address)
print(mujoco.__file__, data.time)
"""
WITHOUT_THE_LIBRARY = """
import _ctypes, mujoco, replay

mujoco._functions.__file__ = getattr(_ctypes, "__file__", None)  # it does not link to MuJoCo
try:
    import replay.backends.physics.libmujoco
except replay.ReplayError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs LD_LIBRARY_PATH")
def test_a_library_outside_the_python_package_is_found(tmp_path):
    """conda-forge keeps the library in $PREFIX/lib."""
    package, lib = tmp_path / "site/mujoco", tmp_path / "lib"
    package.mkdir(parents=True)
    lib.mkdir()
    for file in Path(mujoco.__file__).parent.iterdir():
        folder = lib if file.name.startswith("libmujoco") else package
        (folder / file.name).symlink_to(file)
    path = os.pathsep.join([str(package.parent), *sys.path])
    done = run_python("-c", ONE_STEP, PYTHONPATH=path, LD_LIBRARY_PATH=str(lib))
    assert done.stdout.split() == [str(package / "__init__.py"), "0.25"], done.stderr


def test_a_missing_library_is_a_replay_error():
    done = run_python("-c", WITHOUT_THE_LIBRARY)
    assert done.stdout.startswith("Cannot find mj_step in MuJoCo's C library"), done.stderr

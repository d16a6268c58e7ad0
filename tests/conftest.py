import json
import os
import signal
from pathlib import Path

import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"
# Two test processes on two cores; more threads for 7x7 matrices only get in the way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    begun = set()
    for item in (item for item in items if item.get_closest_marker("sweep")):
        if item.function in begun:
            item.add_marker("slow")
        begun.add(item.function)


@pytest.fixture(scope="session")
def data():
    """The real recordings, which are not part of the project."""
    if not DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real recordings in {DATA}")
    return DATA


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    """`stock(task, ...)` is a file recorded by stock robosuite, made once."""
    from tests import recorder

    files = {}

    def recording(task="Lift", controller=None, **options):
        key = json.dumps([task, controller, options], sort_keys=True)
        if key not in files:
            if controller is not None:
                options["controller_configs"] = recorder.controller_config(**controller)
            path = tmp_path_factory.mktemp("stock") / "demo.hdf5"
            files[key] = recorder.record(path, task, **options)
        return files[key]

    return recording

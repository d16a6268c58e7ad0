import fcntl
import gc
import hashlib
import json
import os
import signal
from pathlib import Path
from unittest.mock import patch

import pytest

pytest.register_assert_rewrite("tests.helpers", "tests.support")

SHARED = Path(__file__).parents[2] / "shared"
UNIT_TESTS = Path(__file__).parent / "unit"
PROPERTY_ROUNDS = int(os.environ.get("PROPERTY_ROUNDS", "1"))  # raise it for a longer search
# Two test processes on two cores; more threads for 7x7 matrices only get in the way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Order the tests, and leave all cases of a sweep but its first to the slow run."""
    items.sort(key=lambda item: not item.path.is_relative_to(UNIT_TESTS))
    items.sort(key=lambda item: not item.get_closest_marker("early"))
    begun = set()
    for item in (item for item in items if item.get_closest_marker("sweep")):
        if item.function in begun:
            item.add_marker("slow")
        begun.add(item.function)


def pytest_collection_finish():
    """Hide the imported modules from the garbage collector, which robosuite runs at each close."""
    gc.collect()
    gc.freeze()


def skip_outside_ci(reason):
    """Skip the test, or fail it in CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared_folder(name):
    if not (SHARED / name).is_dir():
        skip_outside_ci(f"no real recordings in {SHARED / name}")
    return SHARED / name


@pytest.fixture(scope="session")
def data():
    """Return the folder of real recordings, which are not part of the project."""
    return shared_folder("data")


@pytest.fixture(scope="session")
def field():
    """Return the folder of datasets as other labs published them."""
    return shared_folder("field")


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """Return a folder that all workers share. With TEST_RUN_FOLDER, several pytest runs do."""
    if stated := os.environ.get("TEST_RUN_FOLDER"):
        return Path(stated)
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def own_cache(run_folder):
    with pytest.MonkeyPatch.context() as changes:
        changes.setenv("XDG_CACHE_HOME", str(run_folder / "cache"))
        yield


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def made_once(run_folder):
    """Return `made_once(key, name, write)`, which gives the path that `write(path)` has filled.

    The first worker that asks for a key writes it, and the others wait. No test may change it.
    """

    def made(key, name, write):
        folder = run_folder / hashlib.sha256(key.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / ".done").exists():
                write(folder / name)
                (folder / ".done").touch()
        return folder / name

    return made


@pytest.fixture(scope="session")
def stock(made_once):
    """Return `stock(task, ...)`, which gives a file that stock robosuite has recorded."""

    def recording(task="Lift", controller=None, **options):
        def write(path):
            from tests.support import recorder

            if controller is not None:
                options["controller_configs"] = recorder.controller_config(**controller)
            recorder.record(path, task, **options)

        key = json.dumps([task, controller, options], sort_keys=True)
        return made_once(key, "demo.hdf5", write)

    return recording


@pytest.fixture(scope="session")
def mobile(made_once):
    """Return the demo's LeRobot dataset of a mobile robot with two arms, without its videos."""
    from replay.demo.mobile import write_mobile_dataset

    with patch.dict(os.environ, MUJOCO_GL="off"):
        return made_once("mobile", "mobile", write_mobile_dataset)


@pytest.fixture(params=range(PROPERTY_ROUNDS))
def random(request):
    """Return a seeded generator, for a property that has to hold whatever it draws."""
    import numpy as np

    return np.random.default_rng(request.param)


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import CHROMIUM, chromium

    if CHROMIUM is None:
        skip_outside_ci("no chromium on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Return a function that opens a report. A script error or a download fails the test."""
    from replay.report.writing import write_report

    context, trouble = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda m: "Content Security Policy" in m.text and trouble.append(m.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))

    def opened(report=None, folder="out", address=""):
        if report is not None:
            write_report(report, Path(folder, "report.json"))
        page.goto(Path(folder, "report.html").absolute().as_uri() + address)
        return page

    yield opened
    context.close()
    assert trouble == []

import json
import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.helpers", "tests.support")

SHARED = Path(__file__).parents[2] / "shared"
PROPERTY_ROUNDS = int(os.environ.get("PROPERTY_ROUNDS", "1"))  # raise it for a longer search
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
    from tests.support import recorder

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


@pytest.fixture(scope="session")
def mobile(tmp_path_factory):
    """Return the demo's LeRobot dataset of a mobile robot with two arms."""
    from replay.demo.mobile import write_mobile_dataset

    folder = tmp_path_factory.mktemp("mobile")
    write_mobile_dataset(folder)
    return folder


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

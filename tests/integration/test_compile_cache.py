"""A damaged numba cache is recompiled. One tiny function stands in for the controller."""

from pathlib import Path

import pytest

from tests.helpers import run_python

# It prints the result, and whether the function was loaded from the cache.
SCRIPT = """
import sys
import types
if sys.argv[1] == "with replay":
    import replay
import numba

def triple(value):
    return 3 * value

triple.__module__ = sys.argv[2]
__name__, sys.modules[sys.argv[2]] = sys.argv[2], types.ModuleType(sys.argv[2])
compiled = numba.njit(cache=True)(triple)
print(compiled(14), "loaded" if compiled.stats.cache_hits else "compiled")
"""


def call(module="replay.example", mode="with replay"):
    done = run_python("script.py", mode, module, NUMBA_CACHE_DIR=str(Path("cache").absolute()))
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def truncated(content):
    return content[: len(content) // 2]


def garbage(content):
    return b"\xff not a pickle"


def with_other_machine_code(content):
    """Overwrite the start of the object file, which leaves the pickle around it valid."""
    damaged = content.replace(b"\x7fELF", bytes(4)).replace(b"\xcf\xfa\xed\xfe", bytes(4))
    assert damaged != content
    return damaged


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("script.py").write_text(SCRIPT)


def damage_cache(suffix, damage):
    (file,) = Path("cache").rglob(f"*{suffix}")
    file.write_bytes(damage(file.read_bytes()))


@pytest.mark.slow
def test_damaged_files_are_recompiled_and_replaced():
    assert call() == "42 compiled"
    for suffix, damage in [
        (".nbi", truncated),
        (".nbi", garbage),
        (".nbc", truncated),
        (".nbc", with_other_machine_code),
    ]:
        damage_cache(suffix, damage)
        assert call() == "42 compiled", (suffix, damage)
    assert call() == "42 loaded"


def test_robosuites_cache_is_repaired_and_stays_readable_without_replay():
    assert call("robosuite.example", "alone") == "42 compiled"
    damage_cache(".nbc", garbage)
    assert call("robosuite.example") == "42 compiled"
    assert call("robosuite.example", "alone") == "42 loaded"


@pytest.mark.slow
def test_the_cache_of_another_package_is_left_alone():
    assert call("other", "alone") == "42 compiled"
    assert call("other") == "42 loaded"

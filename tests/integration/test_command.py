"""The command, run without a dataset."""

import re

import pytest

from tests.helpers import run_python, run_replay


@pytest.mark.parametrize("command", ["verify", "inspect"])
def test_a_path_without_a_dataset_is_exit_2(command):
    done = run_replay(command, ".")
    assert (done.returncode, "holds no dataset" in done.stderr) == (2, True)


def test_help_imports_nothing_heavy():
    done = run_python("-X", "importtime", "-m", "replay", "--help")
    assert "verify" in done.stdout
    assert not re.search(r"\| +(numpy|mujoco|numba|gymnasium|pydantic)$", done.stderr, re.MULTILINE)

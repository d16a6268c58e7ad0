"""The demo runs, and so do the manual's examples that use its files."""

import re
from pathlib import Path

import pytest

from tests.helpers import call_replay, run_python, run_replay
from tests.support.manual import ROOT, blocks, commands


@pytest.mark.slow
@pytest.mark.early
def test_the_demo_and_the_examples_that_use_its_files():
    done = run_replay("demo")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Task solved in 1 of 1 log and in 1 replay." in done.stdout
    assert "1 episode: 1 mismatched" in done.stdout
    assert "Cause: scale" in done.stdout and "0.85 times what they should be" in done.stdout
    assert Path("replay-out/demo/divergence.gif").stat().st_size < 1_500_000
    assert [video.suffix for video in Path("videos").iterdir()] == [".mp4"]

    examples = blocks("python", [ROOT / "docs/python.md", ROOT / "docs/testing.md"])
    assert len(examples) >= 3
    done = run_python("-c", "\n".join(examples))
    assert done.returncode == 0, done.stderr

    runnable = [own for own in commands() if re.match("replay-out/demo|before", own[1])]
    assert {own[0] for own in runnable} == {"verify", "compare", "diagnose", "fix", "convert"}
    for own in dict.fromkeys(map(tuple, runnable)):
        is_faulty = own[0] == "compare" or ("faulty" in own[1] and "--config" not in own)
        done = call_replay(*own)
        assert (done.returncode, done.stderr) == (int(is_faulty), ""), own

"""The demo, and the manual's examples and links."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from replay.cli import app
from replay.conventions.presets import load_convention
from tests.helpers import run_python, run_replay

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for page in pages for block in pattern.findall(page.read_text())]


def commands():
    lines = [line for block in blocks("sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("replay ")]


@pytest.mark.slow
def test_the_demo_and_the_examples_that_use_its_files():
    done = run_replay("demo")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Task solved in 1 of 1 logs and in 1 replays" in done.stdout
    assert "1 episode: 1 mismatched" in done.stdout
    assert "Cause: scale" in done.stdout and "0.85 times what they should be" in done.stdout
    assert Path("replay-out/demo/divergence.gif").stat().st_size < 1_500_000
    assert [video.suffix for video in Path("videos").iterdir()] == [".mp4"]

    examples = blocks("python", [ROOT / "docs/python.md", ROOT / "docs/testing.md"])
    assert len(examples) >= 3
    done = run_python("-c", "\n".join(examples))
    assert done.returncode == 0, done.stderr

    runnable = [own for own in commands() if re.match("replay-out/demo|before", own[1])]
    assert {own[0] for own in runnable} == {"verify", "compare", "diagnose", "fix"}
    for own in dict.fromkeys(map(tuple, runnable)):
        is_faulty = own[0] == "compare" or ("faulty" in own[1] and "--config" not in own)
        done = run_replay(*own)
        assert (done.returncode, done.stderr) == (int(is_faulty), ""), own


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_each_command_parses(words):
    name, *arguments = words
    assert get_command(app).commands[name].make_context(name, arguments).args == []


def test_each_convention_loads():
    texts = blocks("toml", [page for page in PAGES if page.name != "robots.md"])
    assert texts
    for text in texts:
        Path("own.toml").write_text("version = 1\n" + text.removeprefix("version = 1"))
        assert load_convention(Path("own.toml")).model_fields_set > {"version"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            reset_states = [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ]
            assert anchor in reset_states, name

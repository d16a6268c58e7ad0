"""The manual's commands parse, its conventions load, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from replay.cli import app
from replay.conventions.presets import load_convention
from tests.support.manual import PAGES, blocks, commands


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
            anchors = [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
            assert anchor in anchors, name

"""The manual's pages, and the examples in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for page in pages for block in pattern.findall(page.read_text())]


def commands():
    lines = [line for block in blocks("sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("replay ")]

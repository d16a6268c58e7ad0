"""A report's files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from replay.core.files import atomic_path
from replay.core.text import printable
from replay.report.keep import write_keep_list
from replay.report.model import Report, each_worst_first
from replay.report.page import write_page

REPORT_FILE = "report.json"
PAGE_FILE = "report.html"
KEEP_FILE = "keep.txt"


def write_report(report: Report, file: Path, *, keep_list: bool = True) -> None:
    """Write `file`, and beside it the page and the ids to keep, which a sample cannot give."""
    with atomic_path(file) as partial, partial.open("w", encoding="utf-8") as opened:
        opened.writelines(_json_pieces(report))
    if keep_list:
        write_keep_list(report.episodes, file.with_name(KEEP_FILE))
    write_page(report, each_worst_first(report.episodes), file.with_name(PAGE_FILE))


def _json_pieces(report: Report) -> Iterator[str]:
    frame = _json(report.model_copy(update={"episodes": []}))
    before, key, after = frame.partition('\n  "episodes": [')
    yield before + key
    for index, episode in enumerate(report.episodes):
        yield "," * (index > 0) + f"\n{_json(episode)}".replace("\n", "\n    ")
    yield "\n  " * bool(report.episodes) + after + "\n"


def _json(model: BaseModel) -> str:
    try:
        return model.model_dump_json(indent=2)
    except ValueError:  # a file name that is not UTF-8 reaches Python with surrogates in it
        text = json.dumps(model.model_dump(), indent=2, ensure_ascii=False)
        return re.sub(r"[\ud800-\udfff]", lambda found: "\\" + printable(found[0]), text)

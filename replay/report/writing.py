"""Writing a report's files: `report.json`, `report.html` and `keep.txt`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from replay.core.files import atomic_path
from replay.core.text import printable
from replay.report.evaluation import Evaluation
from replay.report.keep import write_keep_list
from replay.report.model import Report, each_worst_first
from replay.report.page import write_evaluation_page, write_page

REPORT_FILE = "report.json"
PAGE_FILE = "report.html"
KEEP_FILE = "keep.txt"


def write_report(report: Report, file: Path, *, keep_list: bool = True) -> None:
    """Write the report to `file`, with the HTML page and, if `keep_list`, `keep.txt` beside it."""
    with atomic_path(file) as partial, partial.open("w", encoding="utf-8") as opened:
        opened.writelines(_json_pieces(report))
    if keep_list:
        write_keep_list(report.episodes, file.with_name(KEEP_FILE))
    write_page(report, each_worst_first(report.episodes), file.with_name(PAGE_FILE))


def write_evaluation(report: Evaluation, folder: Path) -> None:
    with atomic_path(folder / REPORT_FILE) as partial:
        partial.write_text(_json(report) + "\n", encoding="utf-8")
    write_evaluation_page(report, folder / PAGE_FILE)


def _json_pieces(report: Report) -> Iterator[str]:
    """Yield the report's JSON in pieces, so that only one episode is in memory at a time."""
    without_episodes = _json(report.model_copy(update={"episodes": []}))
    before, key, after = without_episodes.partition('\n  "episodes": [')
    yield before + key
    for index, episode in enumerate(report.episodes):
        yield ("," if index else "") + f"\n{_json(episode)}".replace("\n", "\n    ")
    yield ("\n  " if report.episodes else "") + after + "\n"


def _json(model: BaseModel) -> str:
    try:
        return model.model_dump_json(indent=2)
    except ValueError:  # a file name that is not UTF-8 reaches Python with surrogates in it
        text = json.dumps(model.model_dump(), indent=2, ensure_ascii=False)
        return re.sub(r"[\ud800-\udfff]", lambda found: "\\" + printable(found[0]), text)

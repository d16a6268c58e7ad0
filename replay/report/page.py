"""Writing `report.html`, a single file that includes its data, scripts and plotting library."""

from collections.abc import Iterable
from pathlib import Path

import jinja2

from replay.core.errors import ReplayError
from replay.core.files import atomic_path, package_dir
from replay.core.text import printable
from replay.report.commands import command, diagnose_command
from replay.report.evaluation import Evaluation
from replay.report.headline import headline
from replay.report.model import EpisodeResult, Report
from replay.report.page_data import PageData, link_to

_TEMPLATES = Path(__file__).with_name("templates")


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(name, globals={"style": _read(_TEMPLATES / "page.css")})


def write_evaluation_page(report: Evaluation, file: Path) -> None:
    page = _template("evaluation.html").stream(
        report=report, link=lambda video: link_to(Path(video), file.parent)
    )
    _write(page, file)


def write_page(report: Report, worst_first: Iterable[EpisodeResult], file: Path) -> None:
    page = _template("page.html").stream(
        report=report,
        data=PageData(report, worst_first, file.parent),
        warned=sum(bool(episode.warnings) for episode in report.episodes),
        headline=headline(report),
        diagnose_command=diagnose_command(report),
        verify_command=command("verify", report.path, report.options),
        scripts=[_read(_TEMPLATES / name) for name in ("data.js", "episode.js", "table.js")],
        plotly=_plotly_script,
    )
    _write(page, file)


def _write(page: Iterable[str], file: Path) -> None:
    with atomic_path(file) as partial, partial.open("w", encoding="utf-8") as opened:
        opened.writelines(page)


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8")


def _plotly_script() -> str:
    """Return plotly.min.js, without importing Plotly's Python package, which is slow."""
    folder = package_dir("plotly")
    if folder is None or not (script := folder / "package_data/plotly.min.js").is_file():
        raise ReplayError("report.html needs the package plotly. Run `pip install plotly`.")
    return _read(script)

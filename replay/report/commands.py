"""Commands that a report advises, whole and quoted, so that they can be pasted into a shell."""

import shlex
from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path

from replay.core.files import DEFAULT_OUT
from replay.formats.paths import HDF5_SUFFIXES
from replay.report.model import Report

_MOST_NAMED_EPISODES = 20


def command(name: str, path: str, options: dict[str, str]) -> str:
    words = [word for flag, value in options.items() for word in (f"--{flag}", _plain(value))]
    return shlex.join(["replay", name, _plain(path), *words])


def _plain(word: str) -> str:
    return f"./{word}" if word.startswith("-") else word


def _out(folder: Path) -> dict[str, str]:
    return {} if folder == DEFAULT_OUT else {"out": str(folder)}


def diagnose_command(report: Report, folder: Path = DEFAULT_OUT) -> str | None:
    """Return the command that looks into the mismatched episodes, if no diagnosis has yet."""
    failing = (str(e.position) for e in report.episodes if e.verdict == "mismatched")
    if report.causes or not (positions := list(islice(failing, _MOST_NAMED_EPISODES))):
        return None
    is_all = report.counts["mismatched"] == report.total_episodes
    episodes = {} if is_all else {"episodes": ",".join(positions)}
    return command("diagnose", report.path, report.options | episodes | _out(folder))


def correcting_commands(report: Report, convention: Path, can_fix: bool) -> Sequence[str]:
    """Return the commands that verify and fix a dataset with the convention of a diagnosis."""
    config = {"config": str(convention)}  # which holds the user's own, with --env and --assets
    source = {key: value for key, value in report.options.items() if key == "source"}
    commands = [command("verify", report.path, config | source | _out(convention.parent))]
    if can_fix:
        commands.append(command("fix", report.path, config | {"out": _new_path(report.path)}))
    return commands


def _new_path(dataset: str) -> str:
    """Return an unused name for a copy, in the current folder unless that lies in the dataset."""
    path = Path(dataset).resolve()
    folder = path.parent if Path.cwd().is_relative_to(path) else Path()
    is_file = path.is_file() or (not path.exists() and path.suffix in HDF5_SUFFIXES)  # on the Hub
    stem, suffix = (path.stem, path.suffix) if is_file else (path.name, "")
    names = (folder / f"{stem}-fixed{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
    return str(next(name for name in names if not name.exists()))

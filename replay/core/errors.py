"""The exceptions that carry a message meant for the user."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ReplayError(Exception):
    """Wrong usage or bad input. The message names the cause."""


class Unreadable(ReplayError):
    """A file or an episode is damaged."""


class WrongWidth(Unreadable):
    """A rotation has too many or too few numbers, so it may be in another encoding."""

    def __init__(self, message: str, column: str, span: slice, encoding: str) -> None:
        super().__init__(message)
        self.column, self.own, self.encoding = column, span, encoding


class BrokenLink(Unreadable):
    """An HDF5 file links to another that is missing, or that lies outside the dataset."""


class Unverifiable(ReplayError):
    """An episode cannot be judged. The message says what to supply."""


class UnexpectedShape(Unverifiable):
    """An episode is too short or of an unexpected width, which may or may not be damage."""


class MissingScene(Unverifiable):
    """The objects of a recording cannot be rebuilt. Its robots may still be replayed alone."""


class NotDownloaded(ReplayError):
    """The Hub did not deliver a file. That is no fault of the data, so it ends the run."""


class NoOpenGL(ReplayError):
    """Nothing can be drawn on this machine."""


@contextmanager
def naming(file: object) -> Iterator[None]:
    """Put the file's name in front of errors about damaged data, if they do not name it yet."""
    try:
        yield
    except (Unreadable, UnexpectedShape) as error:
        if file is not None and str(file) not in str(error):
            error.args = (f"{file}: {error}",)
        raise


def choices_hint(name: str, choices: Iterable[str], max_listed: int = 15) -> str:
    """Return a sentence that suggests the nearest valid name, or else lists the valid ones."""
    valid = list(choices)
    if near := get_close_matches(name, valid, n=1) or get_close_matches(name.lower(), valid, n=1):
        return f"Did you mean '{near[0]}'?"
    more = ", ..." if len(valid) > max_listed else ""
    return f"Choose from: {', '.join(valid[:max_listed])}{more}."

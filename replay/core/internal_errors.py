"""Reporting an exception that is our own fault, so that it is never taken for bad data."""

import hashlib
import traceback
from contextlib import suppress
from pathlib import Path

from replay.core.errors import ReplayError
from replay.core.files import atomic_path, cache_dir

_MOST_CHARACTERS = 200


def name_of(error: BaseException) -> str:
    """Return the exception's type and the start of its message, on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:_MOST_CHARACTERS]


def report_internal_error(error: BaseException, folder: Path | None = None) -> str:
    """Keep the traceback in `folder`, or in the user's cache, and return a message that names it.

    The file is named after the failing lines, so many episodes with one error share one file.
    """
    lines = "".join(traceback.format_tb(error.__traceback__))
    digest = hashlib.sha256(ascii((type(error), lines)).encode()).hexdigest()[:8]
    file = (folder or cache_dir()) / f"internal-error-{digest}.txt"
    message = f"replay-harness had an internal error ({name_of(error)}). The data may be sound."
    with suppress(ReplayError):  # a folder that cannot be written must not hide the error
        with atomic_path(file) as partial:
            text = "".join(traceback.format_exception(error))
            partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        message += f" Please report it, with the traceback in {file}."
    return message

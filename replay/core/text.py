"""Small helpers for text that is shown to the user."""

_LONGEST_REASON = 700  # characters


def printable(text: str) -> str:
    """Escape control characters, which a terminal would otherwise act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plural(count: float, noun: str) -> str:
    """Return a count with its noun, such as "1 step" or "3 steps"."""
    number = f"{count:g}" if isinstance(count, float) else str(count)
    return f"{number} {noun}" if count == 1 else f"{number} {noun}s"


def shortened(text: str) -> str:
    """Cut the middle out of a long text. A library's error may quote a whole file."""
    if len(text) <= _LONGEST_REASON:
        return text
    return f"{text[: _LONGEST_REASON * 2 // 3]} ... {text[-_LONGEST_REASON // 4 :]}"

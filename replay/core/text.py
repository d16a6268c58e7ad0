"""Showing text that came from a dataset."""


def printable(text: str) -> str:
    """Control characters would steer the terminal, so they are spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)

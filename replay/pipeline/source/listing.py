"""The report's notes on the episodes that a conversion lost or added."""

from collections.abc import Iterable, Iterator, Sequence

from replay.core.text import plural
from replay.formats.dataset import Entry
from replay.report.model import EpisodeResult


def pairing_notes(
    originals: Sequence[Entry], results: Iterable[EpisodeResult], is_whole: bool
) -> Iterator[str]:
    """List the episodes without an original and, if all were verified, the lost originals."""
    paired, unpaired = set(), []
    for result in results:
        if result.source is None:
            unpaired.append(result.id)
        paired.add(result.source)
    if unpaired:
        yield f"No original was found for {_counted(unpaired)}"
    if is_whole:
        names = (entry.full_id(entry.source.label(entry.index).id) for entry in originals)
        if lost := [name for name in names if name not in paired]:
            yield f"Of the source, the conversion lost {_counted(lost)}"


def _counted(names: Sequence[str]) -> str:
    return f"{plural(len(names), 'episode')}: {', '.join(names)}."

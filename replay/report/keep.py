"""Writing `keep.txt`, which lists the ids of the sound episodes, one per line."""

import re
from collections.abc import Iterable
from pathlib import Path

from replay.core.files import atomic_path
from replay.core.text import printable
from replay.report.model import EpisodeResult

# Scripts match these ids, so only control characters and invalid UTF-8 are escaped.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def write_keep_list(episodes: Iterable[EpisodeResult], file: Path) -> None:
    is_kept: dict[str, bool] = {}
    for episode in episodes:  # an id that episodes share is kept only if all are sound
        is_kept[episode.id] = is_kept.get(episode.id, True) and episode.is_kept
    kept = (name for name in is_kept if is_kept[name])
    lines = (_CONTROLS.sub(lambda found: printable(found[0]), name) + "\n" for name in kept)
    with atomic_path(file) as partial:
        partial.write_text("".join(lines), encoding="utf-8")

"""The output of `replay inspect`: what a dataset holds and how it is interpreted."""

from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from replay.backends.base import Resolved
from replay.backends.registry import backend_of
from replay.conventions.columns import split_slice
from replay.conventions.patterns import name_regex
from replay.conventions.writing import write_convention
from replay.core.episode import Episode
from replay.core.errors import ReplayError, Unreadable, Unverifiable
from replay.core.quantity import Quantity
from replay.core.text import printable
from replay.core.units import Unit
from replay.formats.base import Record
from replay.formats.dataset import Dataset
from replay.pipeline.load import Loader


def print_inspection(
    path: Path, loader: Loader, console: Console, write_config: Path | None = None
) -> bool:
    """Describe each dataset by its first episode, and return whether all could be read."""
    dataset = Dataset(path)
    if write_config is not None and write_config.exists():
        raise ReplayError(f"{write_config} exists already. Choose another name.")
    is_readable = True
    shown = set()
    counts = Counter(entry.source.home for entry in dataset.entries)
    first_entries = {id(entry.source): entry for entry in dataset.entries if entry.index == 0}
    for source in dataset.sources:
        # Files of one episode each are described together, folder by folder.
        if source.home in shown:
            continue
        shown.add(source.home)
        console.print(
            Text(printable(str(source.home if len(dataset.sources) > 1 else source.path)), "bold")
        )
        count = counts[source.home]
        facts = {"format": source.format, "episodes": str(count), "absent": " ".join(source.notes)}
        columns = None
        entry = first_entries.get(id(source))
        try:
            if entry is not None:
                record = source.read(entry.index)
                facts |= {"masks": ", ".join(source.mask_names()), "first episode": record.id}
                resolved = loader.resolve(entry, loader.read_corrected(entry))
                convention = resolved.convention
                facts["convention"] = str(convention.preset)
                if write_config is not None:
                    write_convention(resolved.convention_to_write, write_config)
                    facts["written"], write_config = str(write_config), None
                columns = _column_table(record, resolved, None)
                episode = loader.episode(entry, record)
                facts |= _episode_facts(episode)
                columns = _column_table(record, resolved, episode)
        except (Unreadable, Unverifiable) as error:
            facts["problem"] = str(error)
            is_readable &= isinstance(error, Unverifiable)
        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="cyan")
        grid.add_column(overflow="fold")
        for name, value in facts.items():
            if value:
                grid.add_row(name, Text(printable(value)))
        console.print(grid, "")
        if columns is not None:
            console.print(columns, "")
    return is_readable


def _episode_facts(episode: Episode) -> dict[str, str]:
    setup, actions = episode.setup, episode.actions
    facts = backend_of(setup).describe(episode)
    return facts | {
        "actions": f"{len(actions)} at {setup.rate_hz:.4g} Hz, {actions.shape[1]} wide, "
        f"from {actions.min():.3g} to {actions.max():.3g}",
        "assumed": "; ".join(episode.assumed),
    }


def _describe(quantity: Quantity) -> str:
    details = f" minus {quantity.minus}" if quantity.minus else ""
    details += f" in {quantity.in_frame}" if quantity.in_frame else ""
    details += " on the next row" if quantity.of_next_row else ""
    details += f", as {quantity.encoding}" if quantity.encoding else ""
    details += f", from index {quantity.start_index}" if quantity.start_index is not None else ""
    unit = Unit.of_angle(quantity.scale).name if quantity.kind in ("joints", "rotation") else ""
    if quantity.scale != 1:
        details += f", in {unit}" if unit else f", times {quantity.scale:g}"
    details += ", a delta" if quantity.is_delta else ", a velocity" if quantity.is_velocity else ""
    if quantity.kind == "values":
        return "not understood" if split_slice(quantity.of)[1] else f"{quantity.of}: not understood"
    return f"{quantity.kind.replace('_', ' ')} of {quantity.of}{details}"


def _column_table(record: Record, resolved: Resolved, episode: Episode | None) -> Table:
    """Return a table of the record's columns, with the shape and the meaning of each."""
    convention = resolved.convention
    columns = convention.columns
    meanings = {name: role for role, name in columns.model_dump().items() if isinstance(name, str)}
    meanings |= dict.fromkeys(columns.action_parts, "a part of the actions")
    parts: dict[str, list[str]] = {}
    for signal in episode.signals if episode else ():
        column, _, part = signal.name.partition("[")
        column = column if column in record.columns else f"{columns.observations}/{column}"
        is_named = part and ":" not in part
        parts.setdefault(column, []).append(part[:-1] if is_named else _describe(signal.quantity))
    meanings |= {column: ", ".join(dict.fromkeys(texts)) for column, texts in parts.items()}
    lines: dict[str, list[str]] = {}
    for table_name, prefix in (("observations", ""), ("actions", "commands the ")):
        for key, quantity in getattr(convention, table_name).items():
            column, indices = split_slice(key)
            if indices is not None:
                meaning = (prefix if quantity.kind != "values" else "") + _describe(quantity)
                if basis := resolved.bases.get(key):
                    meaning = f"{meaning} (by {basis})" if quantity.kind != "values" else basis
                lines.setdefault(column, []).append(f"{indices.start}:{indices.stop} {meaning}")
            elif quantity.kind == "intrinsics":
                regex = name_regex(key, [])
                meanings |= {name: "intrinsics" for name in record.columns if regex.fullmatch(name)}
            elif prefix:
                meanings[column] = prefix + _describe(quantity)

    table = Table(box=None, pad_edge=False)
    table.add_column("column", no_wrap=True, max_width=40)
    table.add_column("shape", no_wrap=True)
    table.add_column("read as", overflow="fold")
    next_prefix = f"{columns.next_observations}/"
    for name, values in sorted(record.columns.items()):
        if not name.startswith(next_prefix):
            shape = f"{'x'.join(map(str, values.shape))} {values.dtype}"
            meaning = "\n".join(map(printable, lines.get(name, [meanings.get(name, "-")])))
            table.add_row(Text(printable(name)), Text(shape), Text(meaning))
    if any(name.startswith(next_prefix) for name in record.columns):
        table.add_row(Text(printable(f"{next_prefix}*")), "", "the next row's observations")
    for name in record.image_loaders:
        if not name.startswith(next_prefix):
            table.add_row(Text(printable(name)), "", "images")
    return table

"""Reading and replacing the numbers in a parquet table's column, while keeping its type."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from replay.formats.lerobot import parquet


def values_of(table: pa.Table, name: str) -> NDArray[Any]:
    return parquet.numbers(table[name].combine_chunks(), f"'{name}'")


def with_values(table: pa.Table, name: str, values: NDArray[Any]) -> pa.Table:
    """Return the table with a column replaced by `values`, of shape (rows, width).

    The column's type changes only if the width or the precision does.
    """
    old, flat = table[name].combine_chunks(), pa.array(values.ravel())
    if values.shape[1] == values_of(table.slice(0, 1), name).shape[1]:
        cells = _nested_as(old, flat)
    else:
        cells = pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
        cells = cells if pa.types.is_fixed_size_list(old.type) else cells.cast(pa.list_(flat.type))
    field = table.schema.field(name).with_type(cells.type)
    return table.set_column(table.schema.get_field_index(name), field, cells)


def with_language_times(table: pa.Table, scale: float, skipped_s: float) -> pa.Table:
    """Move the timestamps within lists of annotations, such as `language_persistent`."""
    for index, field in enumerate(table.schema if scale != 1 or skipped_s else ()):
        item = parquet.leaf_type(field.type)
        if (
            item == field.type
            or not pa.types.is_struct(item)
            or item.get_field_index("timestamp") < 0
        ):
            continue
        lists = table[index].combine_chunks()
        rows, parts = lists.flatten(), {}
        for part, values in zip(item, rows.flatten(), strict=True):
            if part.name == "timestamp":
                moved_s = pc.max_element_wise(pc.subtract(values, skipped_s), 0, skip_nulls=False)
                values = pc.multiply(moved_s, scale).cast(part.type, safe=False)
            parts[part] = values
        moved = pa.StructArray.from_arrays([*parts.values()], fields=[*parts], mask=rows.is_null())
        offsets = pc.subtract(lists.offsets, lists.offsets[0])
        cells = type(lists).from_arrays(offsets, moved, field.type, mask=lists.is_null())
        table = table.set_column(index, field, cells)
    return table


def _nested_as(old: pa.Array, flat: pa.Array) -> pa.Array:
    """Nest the `flat` values into lists of the same structure as `old`."""
    is_same_leaf = parquet.leaf_type(old.type) == flat.type
    if isinstance(old, pa.ExtensionArray):
        storage = _nested_as(old.storage, flat)
        return pa.ExtensionArray.from_storage(old.type, storage) if is_same_leaf else storage
    if not hasattr(old.type, "value_field"):
        return flat
    inner = _nested_as(old.flatten(), flat)
    cells = pa.FixedSizeListArray.from_arrays(inner, len(inner) // len(old))
    if is_same_leaf:
        return cells.cast(old.type)
    return cells if pa.types.is_fixed_size_list(old.type) else cells.cast(pa.list_(inner.type))

"""Damage to an episode's stored columns, and harmless changes, at random places and sizes.

Each function takes the columns that have a row for each step, by name, and a random generator. It
returns the new columns and a description.
"""

import numpy as np

_NOT_MEASURED = ("action", "reward", "done", "discount", "is_", "tag:")


def _rows(columns):
    return min(map(len, columns.values()))


def _taken(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


def _stretch(columns, random, least, most_share):
    rows = _rows(columns)
    length = int(np.exp(random.uniform(np.log(least), np.log(max(most_share * rows, least + 1)))))
    return int(random.integers(2, rows - length - 2)), length


def _measured(columns):
    return [name for name in columns if not any(word in name for word in _NOT_MEASURED)]


def text_order(columns, random):
    return _taken(columns, sorted(range(_rows(columns)), key=str)), "all rows"


def shuffled(columns, random):
    (start, length), rows = _stretch(columns, random, 4, 0.5), np.arange(_rows(columns))
    while (np.diff(rows) == 1).all():
        random.shuffle(rows[start : start + length])
    return _taken(columns, rows), f"{length} rows from {start}"


def joined(columns, random):
    """The episode starts again after its end."""
    rows = np.arange(_rows(columns))
    again = rows[: random.integers(len(rows) // 4, len(rows))]
    return _taken(columns, np.r_[rows, again]), f"{len(again)} more rows"


def removed(columns, random):
    start, length = _stretch(columns, random, 2, 0.3)
    rows = np.delete(np.arange(_rows(columns)), np.s_[start : start + length])
    return _taken(columns, rows), f"{length} rows from {start}"


def stale(columns, random):
    rows = np.arange(_rows(columns))
    start, every = int(random.integers(0, len(rows) // 2)), int(random.integers(2, 9))
    held = np.where(rows < start, rows, rows - (rows - start) % every)
    changed = {name: columns[name][held] for name in _measured(columns)}
    return _taken(columns, rows) | changed, f"every {every} rows from {start}"


def frozen(columns, random):
    row = int(random.integers(_rows(columns)))
    return _taken(columns, np.full(_rows(columns), row)), f"row {row}"


def zeros(columns, random):
    return {name: np.zeros_like(values) for name, values in columns.items()}, "all columns"


def padded(columns, random):
    rows = _rows(columns)
    end, copies = int(random.integers(rows // 2, rows + 1)), int(random.integers(5, rows))
    return _taken(columns, np.minimum(np.arange(end + copies), end - 1)), f"{copies} after {end}"


DAMAGE = (text_order, shuffled, joined, removed, stale, frozen, zeros, padded)


def _on_floats(columns, change):
    return {
        name: change(values).astype(values.dtype) if values.dtype.kind == "f" else values
        for name, values in columns.items()
    }


def decimals(columns, random):
    count = int(random.integers(3, 7))
    return _on_floats(columns, lambda values: values.round(count)), f"{count} decimals"


def fewer_bits(columns, random):
    kind = random.choice(["float16", "float32"])
    return _on_floats(columns, lambda values: values.astype(kind)), kind


def trimmed(columns, random):
    rows = _rows(columns)
    first, last = random.integers(0, rows // 4, 2)
    changed = {name: values[first : len(values) - last] for name, values in columns.items()}
    return changed, f"{first} and {last} rows"


def extra_keys(columns, random):
    group = max(_measured(columns), key=lambda name: "obs" in name).rpartition("/")[0]
    extra = {"force": random.normal(size=(_rows(columns), 6)), "embedding": random.normal(size=384)}
    return columns | {f"{group}/{n}".lstrip("/"): v for n, v in extra.items()}, "two columns"


def quaternion_signs(columns, random):
    changed = dict(columns)
    for name, values in columns.items():
        if name.endswith(("quat", "endpose")):
            signs = np.ones(values.shape, values.dtype)
            signs[:, -4:] = random.choice([-1, 1], (len(values), 1))
            changed[name] = signs * values
    return changed, "by row"


HARMLESS = (decimals, fewer_bits, trimmed, extra_keys, quaternion_signs)

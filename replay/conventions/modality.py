"""The parts of a LeRobot dataset's columns, as `modality.json` or their names declare them.

A robot with a model is read as declared. For any other, `inference/` lets the numbers decide.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, NonNegativeInt

from replay.conventions.columns import as_table, is_numeric
from replay.core.errors import Unreadable, choices_hint
from replay.core.quantity import EulerEncoding, Quantity
from replay.core.toml_files import validate
from replay.formats.base import Record

STATE_COLUMNS, ACTION_COLUMNS = ("observation.state", "state"), ("action", "actions")
_TOOL = r"eef|ee|end effector|endpose|tcp|tool|cartesian"
_ARM_JOINT = r"arm|joints?|qpos|shoulder|elbow|forearm|wrist"
_NOT_AN_ARM = r"hand|finger|thumb|leg|hip|knee|ankle|neck|head|torso|base|wheel"
_NOT_A_POSITION = r"vel|qvel|velocity|velocities|effort|torques?|force|current|acc|sin|cos|delta"
_INDEX_SUFFIX = re.compile(r"([._]\d+|[._]q?[xyzw]|\[\d+\])$")


class _Slice(BaseModel):
    start: NonNegativeInt
    end: NonNegativeInt
    original_key: str | None = None
    absolute: bool = True
    rotation_type: (
        Literal["axis_angle", "quaternion", "rotation_6d", "matrix", EulerEncoding] | None
    ) = None


class _Video(BaseModel):
    original_key: str | None = None


class _Modality(BaseModel):
    state: dict[str, _Slice] = {}
    action: dict[str, _Slice] = {}
    video: dict[str, _Video] = {}


class ModalityPart(NamedTuple):
    """A named slice of a column."""

    name: str
    column: str
    start: int
    end: int
    encoding: str | None = None
    is_delta: bool = False
    states_absolute: bool = False  # modality.json says whether it is, and leaves no default

    @property
    def key(self) -> str:
        return f"{self.column}[{self.start}:{self.end}]"


class ColumnDescription(NamedTuple):
    """The parts of a dataset's states and actions, and its cameras."""

    states: list[ModalityPart]
    actions: list[ModalityPart]
    cameras: dict[str, str]  # the column of each camera


def check_described(record: Record) -> None:
    """Raise if an episode's columns contradict the dataset's own description of them."""
    if record.attributes.get("modality") is not None:
        describe(record)


def describe(record: Record) -> ColumnDescription:
    """Split the record's state and action columns into named parts, and name its cameras."""
    cameras = {re.sub(r"^observation\.images?\.", "", key): key for key in record.image_loaders}
    if (stated := record.attributes.get("modality")) is None:
        states, actions = (list(_named_parts(record, is_action)) for is_action in (False, True))
        return ColumnDescription(states, actions, cameras)
    modality = validate(_Modality, stated, record.attributes["modality_file"], Unreadable)
    for name, video in modality.video.items():
        for key in {video.original_key or name, f"observation.images.{name}"} & {*cameras.values()}:
            cameras = {other: column for other, column in cameras.items() if column != key}
            cameras[name] = key
    states, actions = (
        [_stated_part(record, name, part, default) for name, part in slices.items()]
        for slices, default in ((modality.state, STATE_COLUMNS), (modality.action, ACTION_COLUMNS))
    )
    for parts in (states, actions):  # the order of a JSON object's keys means nothing
        parts.sort(key=lambda part: (part.column, part.start))
    return ColumnDescription(states, actions, cameras)


def _stated_part(
    record: Record, name: str, part: _Slice, defaults: tuple[str, ...]
) -> ModalityPart:
    """Check one slice of `modality.json` against the record, and return it as a part."""
    column = part.original_key or next((c for c in defaults if c in record.columns), defaults[0])
    origin = f"meta/modality.json puts '{name}' at {column}[{part.start}:{part.end}]"
    if column not in record.columns:
        hint = choices_hint(column, record.columns)
        raise Unreadable(f"{origin}, and {record.file} has no such column. {hint}")
    width = as_table(record, column).shape[1]
    if not part.start < part.end <= width and len(record.columns[column]):
        raise Unreadable(f"{origin}, and that column of {record.file} is {width} wide.")
    encoding = "wxyz" if part.rotation_type == "quaternion" else part.rotation_type
    is_stated = "absolute" in part.model_fields_set
    return ModalityPart(name, column, part.start, part.end, encoding, not part.absolute, is_stated)


def feature_of(record: Record, column: str) -> dict[str, Any]:
    """Return what LeRobot's info.json says of a column. Other formats say nothing."""
    features = record.attributes.get("features")
    feature = features.get(column) if isinstance(features, dict) else None
    return feature if isinstance(feature, dict) else {}


def flat_names(names: Any) -> list[str]:
    """Flatten a feature's names, which LeRobot stores as a list, nested lists or a mapping."""
    if isinstance(names, dict):
        if all(isinstance(index, int) for index in names.values()):
            return sorted(names, key=names.__getitem__)
        names = list(names.values())
    if isinstance(names, list):
        return [name for member in names for name in flat_names(member)]
    return [names] if isinstance(names, str) else []


def _named_parts(record: Record, is_action: bool) -> Iterator[ModalityPart]:
    """Yield the parts of the actions or of the states, going by the names in `info.json`."""
    vectors = ACTION_COLUMNS if is_action else STATE_COLUMNS
    prefixes = [f"{vector}." for vector in vectors]
    if not is_action:
        prefixes.append("observation.")
    for column in record.columns:
        prefix = next((prefix for prefix in prefixes if column.startswith(prefix)), "")
        name = "" if column in vectors else column.removeprefix(prefix)
        # Decide from the name alone, so that a column of no use is never loaded.
        kinds = {meaning(ModalityPart(name, column, 0, width)).kind for width in (1, 3, 6, 7)}
        is_wanted = not name or (prefix and kinds != {"values"})
        if not is_wanted or not is_numeric(record, column):
            continue
        width = as_table(record, column).shape[1]
        names = flat_names(feature_of(record, column).get("names"))
        if name or len(names) != width:
            yield ModalityPart(name or "vector", column, 0, width)
            continue
        start = 0
        for label, members in groupby(names, key=_part_label):
            count = len(list(members))
            yield ModalityPart(label, column, start, start + count)
            start += count


def words_of(name: str) -> str:
    """Split a snake_case or camelCase name into lower-case words, separated by spaces."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name)
    return re.sub(r"[^a-z0-9]+", " ", spaced.lower())


def has_word(words: str, alternatives: str) -> bool:
    return bool(re.search(rf"\b({alternatives})\b", words))


def _part_label(name: str) -> str:
    """Return the label that all elements of one part share, such as `left_arm`."""
    stem = _INDEX_SUFFIX.sub("", name)
    quantity = meaning(ModalityPart(stem, "", 0, 1))
    if stem.startswith("robot") or quantity.kind != "joints" or quantity.of == "lift":
        return stem
    return f"{quantity.of}_arm"


def meaning(part: ModalityPart) -> Quantity:
    """Guess a part's meaning from the words in its name. The kind `values` means unknown."""
    words, width = words_of(part.name), part.end - part.start
    arm = next((side for side in ("left", "right") if has_word(words, side)), "arm")

    def quantity(kind: str, of: str, **fields: Any) -> Quantity:
        return Quantity.model_validate(
            {"kind": kind, "of": of, "is_delta": part.is_delta, **fields}
        )

    if has_word(words, "base") and has_word(words, "twist|velocity|vel") and width == 3:
        return Quantity(kind="twist", of="base")
    may_be_position = not has_word(words, _NOT_A_POSITION)
    if (
        may_be_position
        and has_word(words, "lift")
        and not has_word(words, "shoulder")
        and width == 1
    ):
        return quantity("joints", "lift")
    if may_be_position and has_word(words, "gripper|grip"):
        return (
            quantity("gripper", arm)
            if width == 1
            else quantity("values", part.name or part.column or "unnamed")
        )
    if may_be_position and has_word(words, _TOOL) and not has_word(words, "joints?"):
        tool = f"{arm}_eef"
        if part.encoding is not None:
            return quantity("rotation", tool, encoding=part.encoding)
        if width == 3 and has_word(words, "pos|position|xyz|translation"):
            return quantity("position", tool)
        if width == 6 and has_word(words, "cartesian"):
            return quantity("pose", tool, encoding="euler_angles_rpy")
        if width == 7 and has_word(words, "endpose"):
            return quantity("pose", tool, encoding="wxyz")
    elif (
        may_be_position
        and has_word(words, _ARM_JOINT)
        and not has_word(words, _NOT_AN_ARM)
        and not part.encoding
    ):
        return quantity("joints", arm)
    return quantity("values", part.name or part.column or "unnamed")

"""Properties of rotations, corrections and readers that hold for any input."""

from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.spatial.transform import Rotation

from replay.conventions import rotations
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.corrections import parse_correction
from replay.conventions.presets import load_convention, overlay, preset_named
from replay.core import quaternions
from replay.core.files import data_dir
from replay.formats.base import Record
from replay.formats.dataset import Dataset
from replay.formats.paths import natural_key
from tests.helpers import convention
from tests.support import lerobot_files


def turns(random):
    """With those at which encodings break down: none, tiny, half a turn and gimbal lock."""
    axes = np.vstack([np.eye(3), -np.eye(3), Rotation.random(4, random).apply([1, 0, 0])])
    special = [angle * axes for angle in (0, 1e-9, np.pi / 2, np.pi - 1e-9, np.pi)]
    return Rotation.concatenate([Rotation.random(200, random), *map(Rotation.from_rotvec, special)])


def stored_as(matrices, values, encoding):
    """How far `values` are from meaning those rotations, by each encoding's definition."""
    if encoding in ("wxyz", "xyzw"):
        meant = Rotation.from_quat(np.roll(values, -(encoding == "wxyz"), axis=1))
    elif encoding == "axis_angle":
        meant = Rotation.from_rotvec(values)
    elif encoding.startswith("euler"):
        meant = Rotation.identity(len(values))
        for letter, angles in zip(encoding.split("_")[2], values.T, strict=True):
            turn = Rotation.from_rotvec(np.outer(angles, np.eye(3)["rpy".index(letter)]))
            meant = meant * turn if encoding.endswith("moving") else turn * meant
    else:
        lines = matrices.transpose(0, 2, 1) if encoding.endswith("columns") else matrices
        return np.abs(lines.reshape(-1, 9)[:, : values.shape[1]] - values).max()
    return np.abs(meant.as_matrix() - matrices).max()


@pytest.mark.parametrize("encoding", rotations.ENCODINGS)
def test_an_encoding_means_what_it_says_and_comes_back(random, encoding):
    truth = turns(random)
    wxyz = np.roll(truth.as_quat(), 1, axis=1) * random.choice([-1, 1], (len(truth), 1))
    values = rotations.encode(wxyz, encoding)
    assert values.shape[1] == rotations.width_of(encoding)
    assert stored_as(truth.as_matrix(), values, encoding) < 1e-6
    decoded, misfits = rotations.to_wxyz(values, encoding)
    assert quaternions.angle_between_rad(decoded, wxyz).max() < 1e-6
    assert misfits.max() < 1e-9
    for other in rotations.ENCODINGS:
        if other != encoding and rotations.width_of(other) == values.shape[1]:
            assert stored_as(truth.as_matrix(), values, other) > 0.5


@pytest.mark.parametrize("encoding", ["matrix", "rotation_6d_rows", "rotation_6d_columns"])
def test_any_numbers_give_a_rotation_and_show_that_they_were_none(random, encoding):
    values = random.normal(size=(100, rotations.width_of(encoding))) * 3
    values[0], values[1, 3:6] = 0, values[1, :3]
    wxyz, misfits = rotations.to_wxyz(values, encoding)
    np.testing.assert_allclose(np.linalg.norm(wxyz, axis=1), 1)
    assert misfits.min() > 0.1


def test_the_turn_between_two_rotations_leads_from_one_to_the_other(random):
    start, turn = Rotation.random(250, random), turns(random)
    one, other = (quaternions.from_xyzw(own.as_quat()) for own in (start, turn * start))
    between_rad = quaternions.turn_between_rad(one, -other)
    np.testing.assert_allclose(np.linalg.norm(between_rad, axis=1), turn.magnitude(), atol=1e-7)
    arrived = quaternions.multiply(quaternions.from_rotation_vector(between_rad), one)
    assert quaternions.angle_between_rad(arrived, other).max() < 1e-7


def correction_and_inverse(random):
    """Of the column `a`: a position, a wxyz quaternion and two more numbers."""
    order, by_deg = random.permutation(3), random.uniform(-180, 180, 3)
    scale, offset = random.uniform(0.1, 10, 3) * random.choice([-1, 1], 3), random.normal(size=3)
    point, turn = {"columns": ["a[0:3]"]}, {"columns": ["a[3:7]"], "encoding": "wxyz"}
    about = random.choice(["world", "own"])
    pairs = [
        ("reorder", point, {"order": order}, {"order": np.argsort(order)}),
        (
            "rescale",
            point,
            {"scale": scale, "offset": offset},
            {"scale": 1 / scale, "offset": -offset / scale},
        ),
        ("turn", point, {"by_deg": by_deg}, {"by_deg": -by_deg}),
        ("turn", turn | {"about": about}, {"by_deg": by_deg}, {"by_deg": -by_deg}),
        (
            "move_along",
            point | {"rotation": "a[3:7]", "encoding": "wxyz"},
            {"by_m": offset},
            {"by_m": -offset},
        ),
        ("add_state", point | {"state": ["s[0:3]"]}, {}, {"do": "subtract_state"}),
        ("add_state", turn | {"state": ["s[3:7]"]}, {}, {"do": "subtract_state"}),
    ]
    name, shared, *both = pairs[random.integers(len(pairs))]
    return [
        parse_correction(
            {"do": name} | {k: np.array(v).tolist() for k, v in (shared | own).items()}
        )
        for own in both
    ]


def test_any_corrections_are_undone_by_their_inverses_and_touch_nothing_else(random):
    for _ in range(60):
        columns = {name: random.normal(size=(9, 9)) for name in "as"}
        for values in columns.values():
            values[:, 3:7] = Rotation.random(9, random).as_quat()
        before = columns["a"].copy()
        sheet = CorrectedRecord(Record("", Path(), columns, {}, {}))
        pairs = [correction_and_inverse(random) for _ in range(3)]
        for correction, _inverse in pairs:
            correction.apply(sheet)
        assert list(sheet.changed) == ["a"]
        np.testing.assert_array_equal(sheet.changed["a"][:, 7:], before[:, 7:])
        for _correction, inverse in reversed(pairs):
            inverse.apply(sheet)
        np.testing.assert_allclose(sheet.changed["a"], before, atol=1e-3)
        np.testing.assert_array_equal(columns["a"], before)


def test_shifts_keep_only_rows_that_were_logged(random):
    for _ in range(60):
        rows, shifts = np.arange(30.0)[:, None], random.integers(-4, 5, 2)
        sheet = CorrectedRecord(Record("", Path(), {"a": rows, "b": rows, "c": rows}, {}, {}))
        for name, steps in zip("ab", shifts.tolist(), strict=True):
            parse_correction({"do": "shift", "columns": [name], "steps": steps}).apply(sheet)
        a, b, c = sheet.record().columns.values()
        assert len(c) == 30 - np.ptp([0, *shifts])
        np.testing.assert_array_equal(np.hstack([a - c, b - c]), np.tile(shifts, (len(c), 1)))


@pytest.mark.parametrize("name", [file.stem for file in sorted(data_dir("configs").iterdir())])
def test_a_convention_changes_what_it_states_and_no_more(random, name):
    preset, value = preset_named(name), random.uniform(1, 9)
    assert overlay(preset, preset).model_dump() == preset.model_dump()
    stated = load_convention(convention(f"tolerances.gripper_mm = {value!r}"))
    expected = preset.model_dump()
    expected["tolerances"]["gripper_mm"] = value
    assert overlay(preset, stated).model_dump() == expected


def random_columns(random):
    rows = random.integers(1, 900)
    names = [
        "action",
        *random.choice(["a b", "é", "观测", "x.y", "[0]"], 3, replace=False).tolist(),
    ]
    return {name: random.normal(size=(rows, 1 + len(name))).astype("f4") for name in names}


def test_hdf5_gives_back_what_was_stored_in_natural_order(random):
    episodes = {f"demo_{number}": random_columns(random) for number in random.permutation(25)}
    with h5py.File("a.hdf5", "w", track_order=True) as file:
        for name, columns in episodes.items():
            for key, values in columns.items():
                options = {"compression": random.choice([None, "gzip", "lzf"]), "shuffle": True}
                dtype = random.choice(["<f4", ">f4", "<f8"])
                file.create_dataset(f"data/{name}/in/{key}", None, dtype, values, **options)
    (source,) = Dataset(Path("a.hdf5")).sources
    for index in range(25):
        stored = {f"in/{key}": values for key, values in episodes[f"demo_{index}"].items()}
        np.testing.assert_equal(source.read(index).columns, stored)
    assert sorted(["a10b2", "a9b10", "a9b9"], key=natural_key) == ["a9b9", "a9b10", "a10b2"]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_parquet_gives_back_what_was_stored_in_any_order_of_reading(random, version):
    columns = random_columns(random)
    episodes = [
        {name: random.normal(size=(rows, v.shape[1])).astype("f4") for name, v in columns.items()}
        for rows in random.integers(1, 900, 8)
    ]
    for file in lerobot_files.write("dataset", episodes, version).glob("data/*/*"):
        options = {"row_group_size": random.integers(1, 1500), "data_page_size": 2000}
        pq.write_table(pq.read_table(file), file, **options)
    (source,) = Dataset(Path("dataset")).sources
    for index in random.integers(0, 8, 20):
        np.testing.assert_equal(dict(source.read(index).columns), episodes[index])

"""The `[[corrections]]` of a convention file, and how convention files are read and written."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import replay
from replay.conventions.corrected_record import CorrectedRecord
from replay.conventions.corrections import _BY_NAME
from replay.conventions.presets import load_convention, overlay, preset_named
from replay.conventions.rotations import ENCODINGS
from replay.conventions.writing import write_convention, write_pinned_convention
from replay.formats.base import Record
from tests.helpers import convention, corrections_file

ROOT = Path(__file__).parents[2]
A = np.arange(12.0).reshape(4, 3)
TURNS, OTHERS = (Rotation.random(4, random_state=seed) for seed in (0, 1))
QUARTER = Rotation.from_euler("z", 90, degrees=True)


def corrected(*corrections, **columns):
    sheet = CorrectedRecord(Record("demo", Path("a.hdf5"), {"a": A.copy()} | columns, {}, {}))
    for correction in load_convention(corrections_file(*corrections)).corrections:
        correction.apply(sheet)
    return sheet.record().columns


def assert_same_turns(xyzw, expected):
    assert_allclose((Rotation.from_quat(xyzw) * expected.inv()).magnitude(), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("correction", "expected"),
    [
        ('do = "skip_start", rows = 2', A[2:]),
        ('do = "shift", columns = ["a"], steps = 1', A[1:]),
        ('do = "shift", columns = "a[0:1]", steps = -2', A[2:] - [6, 0, 0]),
        ('do = "reorder", columns = ["a"], order = [2, 0, 1]', A[:, [2, 0, 1]]),
        ('do = "reorder", columns = ["a[0:1]", "a[2:3]"], order = [1, 0]', A[:, ::-1]),
        ('do = "rescale", columns = ["a"], scale = 2, offset = -1', 2 * A - 1),
        ('do = "rescale", columns = ["a[1:3]"], scale = [2, -1]', A * [1, 2, -1]),
        ('do = "turn", columns = ["a"], by_deg = [0, 0, 90]', QUARTER.apply(A)),
        ('do = "accumulate", columns = ["a"]', np.cumsum(A, axis=0)),
        ('do = "remap", columns = ["a"], stored = [1, 4, 8], to = [1, 4, 12]', A + (A - 4).clip(0)),
        ('do = "add_first_state", columns = "a", state = "b", every = 2', A + A[[0, 0, 2, 2]] ** 2),
        ('do = "add_state", columns = ["a"], state = ["b"]', A + A**2),
        ('do = "subtract_state", columns = ["a"], state = ["b"]', A - A**2),
        ('do = "add_first_state", columns = ["a"], state = ["b"]', A + A[0] ** 2),
        (
            'do = "move_along", columns = ["a"], by_m = [0.1, 0, 0], rotation = "q", '
            'encoding = "xyzw"',
            A + TURNS.apply([0.1, 0, 0]),
        ),
    ],
)
def test_numbers(correction, expected):
    assert_allclose(corrected(correction, b=A**2, q=TURNS.as_quat())["a"], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("correction", "expected"),
    [
        ('do = "turn", by_deg = [0, 0, 90], encoding = "xyzw"', QUARTER * TURNS),
        ('do = "turn", by_deg = [0, 0, 90], encoding = "xyzw", about = "own"', TURNS * QUARTER),
        ('do = "reencode", stored_as = "xyzw", to = "xyzw", invert = true', TURNS.inv()),
        ('do = "add_state", state = ["r"], encoding = "xyzw"', TURNS * OTHERS),
        ('do = "subtract_state", state = ["r"], encoding = "xyzw"', TURNS * OTHERS.inv()),
    ],
)
def test_rotations(correction, expected):
    columns = corrected(f'{correction}, columns = ["q"]', q=TURNS.as_quat(), r=OTHERS.as_quat())
    assert_same_turns(columns["q"], expected)


def encoded(encoding):
    if encoding.startswith("euler"):
        axes = encoding.split("_")[2].translate(str.maketrans("rpy", "xyz"))
        return TURNS.as_euler(axes.upper() if "moving" in encoding else axes)
    return {
        "xyzw": TURNS.as_quat(),
        "wxyz": np.roll(TURNS.as_quat(), 1, axis=1),
        "axis_angle": TURNS.as_rotvec(),
        "matrix": TURNS.as_matrix().reshape(4, 9),
        "rotation_6d_rows": TURNS.as_matrix()[:, :2].reshape(4, 6),
        "rotation_6d_columns": TURNS.inv().as_matrix()[:, :2].reshape(4, 6),
    }[encoding]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_both_ways(encoding):
    text = 'do = "reencode", columns = ["q"], stored_as = "{}", to = "{}"'.format
    assert_same_turns(corrected(text(encoding, "xyzw"), q=encoded(encoding))["q"], TURNS)
    written = corrected(text("xyzw", encoding), q=TURNS.as_quat())["q"]
    assert_allclose(written, encoded(encoding), atol=1e-9)


def test_two_parts_of_one_column_change_their_width():
    text = 'do = "reencode", columns = ["q[0:4]", "q[7:11]"], stored_as = "xyzw", to = "axis_angle"'
    columns = corrected(text, q=np.hstack([TURNS.as_quat(), A, OTHERS.as_quat()]))
    assert_allclose(columns["q"], np.hstack([TURNS.as_rotvec(), A, OTHERS.as_rotvec()]))


def test_shifts_add_up_and_no_row_is_made_up():
    shift = 'do = "shift", columns = ["{}"], steps = 1'.format
    whole = np.eye(9)
    columns = corrected(shift("a"), shift("a[0:1]"), b=np.arange(5), whole=whole)
    assert_array_equal(columns["a"], [[6, 4, 5], [9, 7, 8]])
    assert columns["b"].tolist() == [0, 1, 2] and columns["whole"].shape == whole.shape


def test_a_zero_that_was_normalised_comes_back_exact():
    stored = np.full((4, 1), -0.123 / 0.7, np.float32)
    text = 'do = "rescale", columns = ["z"], scale = 0.7, offset = 0.123'
    assert_array_equal(corrected(text, z=stored)["z"], np.zeros((4, 1), np.float32), strict=True)


FILE = """\
# A comment\u2028with a line separator in it.
preset = "robosuite"
[observations]
"state[0:3]" = { kind = "position", of = "cube" }
[[corrections]]
do = "rescale"
columns = [
    "actions",
]
scale = 2
episodes = "all"
[[corrections]]
do = "turn"
columns = ["obs/q"]
by_deg = [0, 0, 90]
encoding = "wxyz"
about = "own"
"""


@pytest.mark.parametrize(
    ("right", "wrong", "line", "message"),
    [
        ("scale = 2", "scael = 2", 11, "unknown key 'scael'. Did you mean 'scale'?"),
        ("scale = 2", 'scale = "2,5"', 11, "scale: Input should be a valid number"),
        ("scale = 2", "scale = nan", 11, "finite"),
        ("scale = 2", "scale = true", 11, "scale cannot be true"),
        ("columns = [\n", "column = [\n", 8, "Did you mean 'columns'?"),
        ('"rescale"', '"scale"', 7, "do cannot be 'scale'. Did you mean 'rescale'?"),
        ('"rescale"', '"RESCALE"', 7, "Did you mean 'rescale'?"),
        ('do = "turn"', 'Do = "turn"', 14, "Did you mean 'do'?"),
        ('do = "turn"', "", 13, "do is missing. Choose from: skip_start, shift"),
        ("by_deg = [0, 0, 90]", "", 13, "by_deg: Field required"),
        ("[0, 0, 90]", "90", 16, "by_deg: Input should be a list"),
        ("[0, 0, 90]", "[0, 90]", 16, "by_deg.2: Field required"),
        ('"all"', '"mismached"', 12, "Did you mean 'mismatched'?"),
        ('"all"', '"demo_1"', 12, 'list ids, as in ["demo_0"]'),
        ('"all"', "[0, 1]", 12, "list ids"),
        ('"all"', "[]", 12, "list ids"),
        ('"wxyz"', '"axisangle"', 17, "Did you mean 'axis_angle'?"),
        ('"own"', '"wrld"', 18, "Did you mean 'world'?"),
        ('encoding = "wxyz"', "", 18, "a vector has no axes"),
        ('"robosuite"', '"robosuit"', 3, "Did you mean 'robosuite'?"),
        ('"position"', '"postion"', 5, "Did you mean 'position'?"),
        ("of =", "off =", 5, "observations.state[0:3]: unknown key 'off'"),
        ("[observations]", "[observation]", 4, "Did you mean 'observations'?"),
        (FILE, '[corrections]\ndo = "shift"', 2, "write [[corrections]]"),
        (FILE, 'corrections = ["shift"]', 2, "a table with the key do"),
        (FILE, 'corrections = [{do = "reorder", columns = "a", order = [1, 1]}]', 2, "0 to 1 once"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_mistake_gets_its_line(right, wrong, line, message, newline):
    Path("c").write_text(f"version = 1\n{FILE.replace(right, wrong)}", "utf-8", newline=newline)
    with pytest.raises(replay.ReplayError, match=f"^c, line {line}: .*{re.escape(message)}"):
        load_convention("c")


@pytest.mark.parametrize("text", ["", "version = 2", 'version = "1"'])
def test_a_file_of_no_known_version(text):
    Path("c.toml").write_text(text)
    with pytest.raises(replay.ReplayError, match="begin the file with version = 1"):
        load_convention("c.toml")


def test_a_written_convention_reads_back_the_same():
    Path("c.toml").write_text(f"version = 1\n{FILE}\n[servo]\nstiffness = 2", "utf-8")
    changes = load_convention("c.toml")
    write_pinned_convention(changes, Path("again.toml"), {1: "Two\nlines " * 30}, ["Lost."])
    assert load_convention("again.toml") == changes
    assert "# No convention can correct this: Lost." in Path("again.toml").read_text()


def test_a_written_reading_keeps_what_overrules_its_preset():
    changes = load_convention(convention('columns.quaternion_order = "wxyz"'))
    write_convention(overlay(preset_named("robosuite"), changes), Path("all.toml"))
    read = overlay(preset_named("robosuite"), load_convention("all.toml"))
    assert read.columns.quaternion_order == "wxyz"


def test_folders_are_relative_to_the_file_and_move_with_it():
    for name in ("old/meshes", "old/mine"):
        Path(name).mkdir(parents=True)
    Path("old/mine/env.toml").write_text('version = 1\nrobosuite_task = "Lift"')
    changes = load_convention(None).with_recorder(env="old/mine", assets="old/meshes")
    write_pinned_convention(changes, Path("old/out/c.toml"), {}, [])
    shutil.move("old", "new")
    recorder = load_convention("new/out/c.toml").recorder
    assert Path(recorder.env).samefile("new/mine") and Path(recorder.assets).samefile("new/meshes")


def test_the_manual_has_every_correction_and_its_examples_load():
    page = (ROOT / "docs/conventions.md").read_text()
    for name, kind in _BY_NAME.items():
        assert all(f"`{word}`" in page for word in (name, *kind.model_fields))
    page += (ROOT / "docs/fix.md").read_text()
    examples = re.findall(r"```toml\n(?:version = 1\n)?(.*?)```", page, re.DOTALL)
    assert sum(len(load_convention(convention(text)).corrections) for text in examples) >= 3


def test_rows_are_sorted_by_a_clock_or_back_from_the_order_of_text():
    rows = np.arange(12.0)[:, None]
    as_text = rows[sorted(range(12), key=str)]
    assert_array_equal(corrected('do = "sort_rows", columns = ["a"]', a=as_text)["a"], rows)
    by_clock = corrected('do = "sort_rows", columns = ["a"], by = "b"', b=-A[:, :1])
    assert_array_equal(by_clock["a"], A[::-1])


@pytest.mark.parametrize("sign", [1, -1])
def test_planar_vectors_are_turned_by_each_rows_angle(sign):
    yaw_rad = np.array([[0], [0.3], [-1], [2]])
    stated = f'do = "turn_by_angle", columns = ["a[0:2]"], angle = "yaw", sign = {sign}'
    expected = Rotation.from_euler("z", sign * yaw_rad).apply(A)
    assert_allclose(corrected(stated, yaw=yaw_rad)["a"], expected, atol=1e-12)


@pytest.mark.parametrize(("past_half_turn", "angle_rad"), [("false", 4 - 2 * np.pi), ("true", 4)])
def test_a_state_that_is_a_quaternion_is_added_as_a_vector(past_half_turn, angle_rad):
    stated = 'do = "add_state", columns = "a", state = "b", state_encoding = "xyzw"'
    xyzw = np.tile([0, 0, np.sin(2), np.cos(2)], (4, 1))
    added = corrected(f"{stated}, past_half_turn = {past_half_turn}", b=xyzw)["a"]
    assert_allclose(added, A + np.array([0, 0, angle_rad]), atol=1e-12)


def test_a_curve_whose_points_do_not_rise_is_refused():
    with pytest.raises(replay.ReplayError, match="stored has to rise"):
        corrected('do = "remap", columns = ["a"], stored = [1, 0], to = [0, 1]')

"""`replay fix`. Faults are planted in copies, and the corrected values held against the source."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from imageio_ffmpeg import get_ffmpeg_exe, read_frames, write_frames
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import replay
from tests.helpers import HUMAN, SOUND, call_replay, convention, first_episode, mentions
from tests.support import joint_faults, lerobot_files
from tests.support.aloha_recorder import CUBE
from tests.support.fixing import contents, env_args, fix, stating
from tests.support.joint_faults import ROBOTWIN, early, late
from tests.support.lerobot_files import STATE

LIFT = "robosuite/lift-ph.hdf5"
ROWS = 40  # of the LeRobot episodes that are made here
CAMERA = "observation.images.top"


def correction(do, columns, **keys):
    keys = {"do": do, "columns": columns} | keys
    return "[[corrections]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())


DOUBLE = correction("rescale", ["actions"], scale=2)


def differing(first, second):
    old, new = contents(first), contents(second)
    return {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}


def verdicts(report):
    return ["sound" if own.verdict in SOUND else own.verdict for own in report.episodes]


def planted(source, target, pattern, change):
    """A whole copy of an HDF5 file, in which the datasets that match are changed."""
    shutil.copyfile(source, target)
    with h5py.File(target, "a") as file:
        names = []
        file.visit(names.append)
        for name in filter(re.compile(pattern).search, names):
            values = change(file[name][()])
            del file[name]
            file[name] = values
    return target


def halved(data, pattern="actions"):
    return planted(data / LIFT, "a.hdf5", pattern, lambda actions: actions / 2)


def described(path):
    """By name: the attributes, and of a dataset its type, its storage and its values."""
    nodes = {}

    def add(name, node):
        own = {key: (node.attrs.get_id(key).dtype, repr(v)) for key, v in node.attrs.items()}
        nodes[name] = (own,)
        if isinstance(node, h5py.Dataset):
            nodes[name] += (node.dtype, node.chunks, node.compression, node.shape)
            nodes[name] += (
                (np.asarray(node[()]) + 0).tobytes()
                if node.dtype.kind == "f"
                else node[()].tobytes(),
            )

    with h5py.File(path) as file:
        add("/", file)
        file.visititems(add)
    return nodes


def test_a_robomimic_file_comes_back_whole(data):
    shutil.copyfile(data / LIFT, "sound.hdf5")
    with h5py.File("sound.hdf5", "a") as file:
        file.attrs.update(who=np.bytes_("fixed width"), where="Zürich", none=h5py.Empty("f"))
        file["data/demo_0"].create_dataset("depth", data=np.ones((59, 8, 8)), compression="gzip")
        file["data/demo_0/seed"] = 7
    report = fix(planted("sound.hdf5", "a.hdf5", "actions", lambda own: own / 2), DOUBLE)
    assert (report.exit_code, report.notes) == (0, [])
    assert described("fixed") == described("sound.hdf5")


def test_a_shift_cuts_every_column_of_steps_and_keeps_the_counts_true(data):
    source = data / "robosuite/lift-mh-images.hdf5"
    with h5py.File(planted(source, "a.hdf5", "actions", late), "a") as file:
        demo, file["data"].attrs["total"] = file["data/demo_0"], 48
        frames = demo.pop("obs/agentview_image")[()]
        storage = {"chunks": (1, 84, 84, 3), "compression": "gzip", "compression_opts": 2}
        demo.create_dataset("obs/agentview_image", data=frames, **storage).attrs["fovy"] = 45
        demo.create_dataset("extra", data=np.arange(48), chunks=(48,))
        demo["intrinsics"], demo["dones"][:] = np.eye(3), np.arange(48) == 47
    report = fix("a.hdf5", correction("shift", ["actions"], steps=1))
    assert report.exit_code == 0 and mentions(report.notes, "1 rows in all were left out")
    old, new = joint_faults.read(source), joint_faults.read("fixed")
    for name in old.keys() - {"data/demo_0/dones"}:
        assert_array_equal(new[name], old[name][:-1] if "demo_0" in name else old[name], name)
    assert_array_equal(new["data/demo_0/dones"], np.arange(47) == 46)
    assert_array_equal(new["data/demo_0/intrinsics"], np.eye(3))
    with h5py.File("fixed") as file:
        assert file["data"].attrs["total"] == file["data/demo_0"].attrs["num_samples"] == 47
        frames = file["data/demo_0/obs/agentview_image"]
        assert {key: getattr(frames, key) for key in storage} == storage
        assert frames.attrs["fovy"] == 45


def test_a_column_can_change_its_width(data):
    def as_euler(xyzw):
        return Rotation.from_quat(xyzw).as_euler("xyz")

    file, names = planted(data / LIFT, "a.hdf5", "eef_quat", as_euler), ("obs", "next_obs")
    columns = [f"{group}/robot0_eef_quat" for group in names]
    report = fix(file, correction("reencode", columns, stored_as="euler_angles_rpy", to="xyzw"))
    assert report.exit_code == 0
    old, new = (joint_faults.read(f)["data/demo_1/" + columns[0]] for f in (data / LIFT, "fixed"))
    assert_allclose(np.abs((old * new).sum(axis=1)), 1, atol=1e-6)


@pytest.mark.parametrize("episodes", [["demo_1"], "mismatched"])
@pytest.mark.sweep
def test_a_fault_of_some_episodes(data, episodes):
    text = correction("rescale", ["actions"], scale=2, episodes=episodes)
    assert fix(halved(data, "demo_1/actions"), text).exit_code == 0
    assert described("fixed") == described(data / LIFT)


@pytest.mark.slow
def test_an_episode_with_another_fault_is_not_given_a_second(data):
    file = planted(halved(data, "demo_1/actions"), "b.hdf5", "demo_0/actions", np.negative)
    report = fix(file, correction("rescale", ["actions"], scale=2, episodes="mismatched"))
    assert verdicts(report) == ["mismatched", "sound"]
    assert mentions(report.notes, "In demo_0: It passes neither as it is nor corrected")
    name = "data/demo_0/actions"
    assert described("fixed")[name] == described(file)[name]


def test_episodes_that_are_links_are_corrected_in_the_copy_alone(data):
    parts = Path(halved(data)).read_bytes()
    with h5py.File("merged.hdf5", "w") as file:
        file["data/first"] = h5py.ExternalLink("a.hdf5", "data/demo_1")
        file["mask"] = h5py.ExternalLink("a.hdf5", "mask")
        file["latest"] = h5py.SoftLink("/data/first")
    assert verdicts(fix("merged.hdf5", DOUBLE, "elsewhere/fixed")) == ["sound"]
    assert Path("a.hdf5").read_bytes() == parts
    with h5py.File("elsewhere/fixed") as new, h5py.File(data / LIFT) as old:
        assert_array_equal(new["latest/actions"], old["data/demo_1/actions"])
        assert_array_equal(new["mask/valid"], old["mask/valid"])


def test_an_old_release_is_told_in_its_own_words(data):
    def misstate(stated):
        stated["controller_configs"] |= {"control_delta": False, "damping_ratio": 2}

    source = data / "robosuite/lift-1.4.hdf5"
    with h5py.File(stating(source, "env_info", misstate), "a") as file:
        del file["data/demo_2"], file["data/demo_3"]
    report = fix("a.hdf5", '[controller]\ninput_type = "delta"\ndamping_ratio = 1')
    assert (report.exit_code, report.notes) == (0, [])
    assert env_args("fixed", "env_info") == env_args(source, "env_info")


@pytest.mark.parametrize(
    ("setting", "change"),
    [
        ('[columns]\nquaternion_order = "wxyz"\n', lambda xyzw: np.roll(xyzw, 1, axis=1)),
        ('[controller]\ninput_ref_frame = "base"\n', lambda xyzw: xyzw),
    ],
)
def test_what_the_format_cannot_store_stays_in_a_file_beside_it(data, setting, change):
    with h5py.File(planted(halved(data), "b.hdf5", "eef_quat", change), "a") as file:
        for demo in file["data"].values():
            del demo["obs/object"], demo["next_obs"]
    report = fix("b.hdf5", setting + DOUBLE)
    assert report.exit_code == 0 and mentions(report.notes, "--config fixed.convention.toml")
    left = Path("fixed.convention.toml").read_text()
    assert setting in left and "corrections" not in left and "No fault" not in left


def test_a_robotwin_folder_with_all_else_that_it_holds(data):
    Path("set/data").mkdir(parents=True)
    Path("set/seed.txt").write_text("0 1")
    Path("set/latest").symlink_to("data")
    sources = sorted((data / ROBOTWIN).iterdir())
    for file in sources:
        planted(file, f"set/data/{file.name}", "^action$", early)
    assert verdicts(fix("set", correction("shift", ["action"], steps=-1))) == ["sound"] * 2
    assert Path("fixed/seed.txt").read_text() == "0 1"
    assert Path("fixed/latest").resolve() == Path("fixed/data").resolve()
    for file in sources:
        old, new = joint_faults.read(file), joint_faults.read(f"fixed/data/{file.name}")
        assert old.keys() == new.keys()
        for name in old:
            assert_array_equal(new[name], old[name][1:], name, strict=True)


@pytest.fixture(scope="module")
def aloha(data):
    """The start of the scripted episode, before any contact."""
    columns = joint_faults.read(data / CUBE / "episode_0.hdf5")
    return {name: values[:ROWS] for name, values in columns.items()}


def test_an_aloha_folder_with_damaged_files_and_encoded_frames(aloha):
    Path("set").mkdir()
    lengths = np.arange(2 * ROWS).reshape(2, ROWS)
    columns = aloha | {"action": late(aloha["action"]), "compress_len": lengths}
    with h5py.File(joint_faults.write("set/episode_0.hdf5", columns, sim=True), "a") as file:
        frames = file.create_dataset("frames", (ROWS,), h5py.vlen_dtype(np.uint8))
        for row in range(ROWS):
            frames[row] = np.full(5, row)
    Path("set/episode_1.hdf5").write_bytes(b"half a download")
    joint_faults.write("set/episode_2.hdf5", aloha | {"action": aloha["action"] * np.nan})
    report = fix("set", correction("shift", ["action"], steps=1))
    assert verdicts(report) == ["sound", "unreadable", "unreadable"]
    assert mentions(report.notes, "2 of the 3 episodes could not be corrected")
    assert "episode_1.hdf5" not in differing("set", "fixed")
    assert described("fixed/episode_2.hdf5") == described("set/episode_2.hdf5")
    new = joint_faults.read("fixed/episode_0.hdf5")
    assert_array_equal(new["action"], aloha["action"][:-1], strict=True)
    assert_array_equal(new["compress_len"], lengths[:, :-1])
    assert [frame.tolist() for frame in new["frames"]] == [[row] * 5 for row in range(ROWS - 1)]


def statistics(values):
    values = np.array(values, float).reshape(len(values), -1)
    own = {key: getattr(values, key)(axis=0) for key in ("min", "max", "mean", "std")}
    own |= {"q01": np.quantile(values, 0.01, axis=0), "count": np.array([len(values)])}
    return {key: value.tolist() for key, value in own.items()}


def write_video(file, first, count, fps):
    """A frame's brightness is twice its number."""
    file.parent.mkdir(parents=True, exist_ok=True)
    video = write_frames(str(file), (32, 32), fps=fps, quality=10, output_params=["-g", "7"])
    video.send(None)
    for number in range(first, first + count):
        video.send(np.full((32, 32, 3), 2 * number, np.uint8))
    video.close()


def shown(file):
    """The times and the numbers of a video's frames, as ffmpeg plays them."""
    command = [get_ffmpeg_exe(), "-i", file, "-vf", "showinfo", "-f", "null", "-"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    frames = np.array(re.findall(r"pts_time:(\S+).*?mean:\[(\d+)", said), float)
    return frames[:, 0], (frames[:, 1] - 16) * 255 / 219 / 2


def lerobot(aloha, version, change=lambda actions: actions, fps=50, video_fps=None):
    """Three episodes with all that LeRobot writes beside the data."""
    is_v3, steps, rows = version == "v3.0", np.arange(ROWS), []
    own = {STATE: aloha["observations/qpos"], "action": change(aloha["action"])}
    episodes = [own | {"index": e * ROWS + steps, "next.done": steps == ROWS - 1} for e in range(3)]
    name = "file-{file_index:03d}" if is_v3 else "episode_{episode_index:06d}"
    info = {"video_path": f"videos/{{video_key}}/{name}.mp4", "total_frames": 3 * ROWS}
    info["features"] = {CAMERA: {"dtype": "video", "info": {"video.fps": fps}}}
    folder = lerobot_files.write("set", episodes, version, fps=fps, robot_type="aloha", **info)
    for index, columns in enumerate(episodes):
        stats = {k: statistics(v) for k, v in (columns | {"timestamp": steps / fps}).items()}
        rows.append({"episode_index": index, "tasks": ["Übergabe"], "length": ROWS, "stats": stats})
    whole = {name: statistics(np.concatenate([e[name] for e in episodes])) for name in episodes[0]}
    (folder / "meta/stats.json").write_text(json.dumps(whole | {CAMERA: {"mean": [[[0.5]]]}}))
    for index in range(1 if is_v3 else 3):
        file = folder / f"videos/{CAMERA}/{name.format(file_index=0, episode_index=index)}.mp4"
        write_video(file, index * ROWS, ROWS * (3 if is_v3 else 1), video_fps or fps)
    if not is_v3:
        for name, keys in (("episodes", ("tasks", "length")), ("episodes_stats", ("stats",))):
            lines = (json.dumps({k: row[k] for k in ("episode_index", *keys)}) for row in rows)
            (folder / f"meta/{name}.jsonl").write_text("\n".join(lines))
        return folder
    for index, row in enumerate(rows):
        row |= {f"stats/{n}/{k}": v for n, own in row.pop("stats").items() for k, v in own.items()}
        for end, first in (("from", index * ROWS), ("to", (index + 1) * ROWS)):
            row[f"dataset_{end}_index"] = first
            row[f"videos/{CAMERA}/{end}_timestamp"] = first / (video_fps or fps)
    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "meta/episodes/chunk-000/file-000.parquet")
    return folder


def rows_of(folder):
    return pa.concat_tables(map(pq.read_table, sorted(Path(folder).glob("data/*/*.parquet"))))


def meta(folder, name):
    text = (Path(folder) / "meta" / name).read_text(encoding="utf-8")
    return list(map(json.loads, text.splitlines())) if name.endswith("l") else json.loads(text)


def listed(folder):
    """The episode table, with the statistics as v3.0 names them."""
    if files := list(Path(folder).glob("meta/episodes/*/*")):
        return pq.read_table(files[0]).to_pylist()
    pairs = zip(meta(folder, "episodes.jsonl"), meta(folder, "episodes_stats.jsonl"), strict=True)
    return [
        row | {f"stats/{n}/{k}": v for n, own in more["stats"].items() for k, v in own.items()}
        for row, more in pairs
    ]


def assert_consistent(folder, first_row, rows):
    """The tables, the statistics and the videos all agree with the data, which is at 50 Hz."""
    table, info = rows_of(folder).to_pydict(), meta(folder, "info.json")
    assert table["index"] == list(range(3 * rows)) and info["total_frames"] == 3 * rows
    assert table["frame_index"] == [*range(rows)] * 3
    assert table["next.done"] == [*[False] * (rows - 1), True] * 3
    assert_allclose(table["timestamp"], np.array(table["frame_index"]) / 50, atol=1e-9)
    assert info["fps"] == info["features"][CAMERA]["info"]["video.fps"] == 50
    whole = meta(folder, "stats.json")
    assert whole.pop(CAMERA) == {"mean": [[[0.5]]]}
    for name, key in ((name, key) for name in whole for key in statistics([0])):
        assert_allclose(whole[name][key], statistics(table[name])[key], atol=1e-6)
    videos = [shown(file) for file in sorted(Path(folder).glob("videos/*/*"))]
    for index, row in enumerate(listed(folder)):
        own = slice(index * rows, (index + 1) * rows)
        assert (row["length"], row["tasks"]) == (rows, ["Übergabe"])
        for name in (STATE, "action", "index", "timestamp"):
            for key, value in statistics(table[name][own]).items():
                assert_allclose(row[f"stats/{name}/{key}"], value, atol=1e-6)
        start_s = row.get(f"videos/{CAMERA}/from_timestamp", 0)
        if "dataset_to_index" in row:
            assert slice(row["dataset_from_index"], row["dataset_to_index"]) == own
            assert row[f"videos/{CAMERA}/to_timestamp"] == pytest.approx(start_s + rows / 50)
        times_s, numbers = videos[index % len(videos)]
        gaps_s = np.abs(times_s - start_s - np.array(table["timestamp"][own])[:, None])
        assert gaps_s.min(axis=1).max() < 1e-4  # LeRobot's own tolerance
        expected = index * ROWS + first_row + np.arange(rows)
        assert_allclose(numbers[gaps_s.argmin(axis=1)], expected, atol=0.49)


VERSIONS = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


@VERSIONS
@pytest.mark.parametrize(("fault", "steps"), [(late, 1), (early, -1)])
@pytest.mark.sweep
def test_lerobot_after_a_shift(aloha, version, fault, steps):
    folder, kept = lerobot(aloha, version, fault), slice(0, -1) if steps > 0 else slice(1, None)
    report = fix(folder, correction("shift", ["action"], steps=steps))
    assert verdicts(report) == ["sound"] * 3
    assert_consistent("fixed", kept.start, ROWS - 1)
    assert rows_of("fixed").schema == rows_of(folder).schema
    for episode in lerobot_files.read("fixed"):
        assert_array_equal(episode["action"], aloha["action"][kept])
        assert_array_equal(episode[STATE], aloha["observations/qpos"][kept])


@VERSIONS
@pytest.mark.parametrize("video_fps", [30, 50])
@pytest.mark.sweep
def test_lerobot_at_its_true_rate(aloha, version, video_fps):
    folder = lerobot(aloha, version, early, fps=30, video_fps=video_fps)
    report = fix(folder, "recorder.rate_hz = 50\n" + correction("shift", ["action"], steps=-1))
    assert report.exit_code == 0 and not Path("fixed.convention.toml").exists()
    assert_consistent("fixed", 1, ROWS - 1)
    assert next(read_frames(str(next(Path("fixed").glob("videos/*/*")))))["fps"] == 50


def test_lerobot_files_that_no_correction_touches_are_the_same_bytes(aloha):
    folder = lerobot(aloha, "v2.1")
    report = fix(
        folder, correction("rescale", ["action[6:7]"], offset=1e-3, episodes=["episode_1"])
    )
    assert report.exit_code == 0
    assert_consistent("fixed", 0, ROWS)
    changed = {name for name in differing(folder, "fixed") if "stats" not in name}
    assert changed == {"data/chunk-000/episode_000001.parquet"}


def test_a_table_without_video_times_gets_them(aloha):
    folder = lerobot(aloha, "v3.0", late)
    (file,) = folder.glob("meta/episodes/*/*")
    table = pq.read_table(file)
    pq.write_table(table.select([n for n in table.column_names if "videos/" not in n]), file)
    fix(folder, correction("shift", ["action"], steps=1))
    assert_consistent("fixed", 0, ROWS - 1)


def test_lerobot_with_a_damaged_file_video_and_table(aloha):
    folder = lerobot(aloha, "v2.1", early)
    damaged = ["data/chunk-000/episode_000000.parquet", f"videos/{CAMERA}/episode_000002.mp4"]
    damaged += ["meta/episodes_stats.jsonl", "meta/relative_stats.json"]
    for name in damaged:
        (folder / name).write_text("half a download")
    report = fix(folder, correction("shift", ["action"], steps=-1))
    assert verdicts(report) == ["unreadable", "sound", "mismatched"]  # by its video
    assert not differing(folder, "fixed") & {*damaged}
    assert all(mentions(report.notes, Path(name).name) for name in damaged)
    assert [row["length"] for row in meta("fixed", "episodes.jsonl")] == [40, 39, 39]


def test_lerobot_with_a_damaged_episode_in_a_shared_file(aloha):
    folder = lerobot(aloha, "v3.0", late)
    (file,) = folder.glob("data/*/*")
    table = pq.read_table(file)
    actions = np.array(table["action"].to_pylist())
    actions[ROWS + 3, 2] = np.nan
    place = table.column_names.index("action")
    pq.write_table(table.set_column(place, "action", lerobot_files.cells(actions)), file)
    report = fix(folder, correction("shift", ["action"], steps=1))
    assert verdicts(report) == ["sound", "unreadable", "sound"]
    assert_array_equal(lerobot_files.read("fixed")[1]["action"], actions[ROWS : 2 * ROWS])
    assert rows_of("fixed")["index"].to_pylist() == list(range(118))
    assert [row["dataset_to_index"] for row in listed("fixed")] == [39, 79, 118]
    assert np.isfinite(meta("fixed", "stats.json")["action"]["mean"]).all()


def test_lerobot_columns_keep_their_form_unless_it_is_corrected(aloha):
    matrices = np.arange(6.0 * ROWS).reshape(ROWS, 2, 3)
    columns = {STATE: aloha["observations/qpos"], "action": aloha["action"]}
    columns |= {"matrix": matrices.tolist(), "level": np.arange(ROWS), "tick": np.arange(ROWS)}
    columns |= {"turn": np.zeros((ROWS, 3)), "words": ["go"] * ROWS}
    folder = lerobot_files.write("set", [columns] * 2, fps=50, robot_type="aloha")
    widen = {"stored_as": "axis_angle", "to": "xyzw"}
    with pytest.raises(replay.ReplayError, match="another type or width in some episodes"):
        fix(folder, correction("reencode", ["turn"], **widen, episodes=["episode_1"]))
    text = correction("rescale", ["matrix", "level"], scale=0.5)
    text += correction("shift", ["tick"], steps=1) + correction("reencode", ["turn"], **widen)
    assert fix(folder, text).exit_code == 0
    row = rows_of("fixed").to_pylist()[1]
    assert row["matrix"] == (matrices[1] / 2).tolist() and row["turn"] == [0, 0, 0, 1]
    assert (row["level"], repr(row["tick"]), row["words"]) == (0.5, "2", "go")
    assert meta("fixed", "info.json")["features"]["turn"]["shape"] == [4]


@pytest.mark.parametrize("name", ["gr1-v2.0", "g1-v2.1", "canonical80-v3.0"])
@pytest.mark.sweep
def test_lerobot_datasets_as_others_wrote_them(data, name):
    source = data / "lerobot" / name
    report = fix(source, '[[corrections]]\ndo = "skip_start"\nrows = 2')
    assert "unreadable" not in verdicts(report)
    assert not mentions(report.notes, "as it was") and not mentions(report.notes, "as they were")
    assert contents(source).keys() == contents("fixed").keys()
    assert rows_of("fixed").schema.equals(rows_of(source).schema, check_metadata=True)
    new = lerobot_files.read("fixed")
    for old, own in zip(lerobot_files.read(source), new, strict=True):
        assert_array_equal(own["action"], old["action"][2:])
    if name == "gr1-v2.0":
        stated = meta("fixed", "stats.json")["action"]
        assert stated.keys() == meta(source, "stats.json")["action"].keys()
        assert_allclose(stated["mean"], np.vstack([own["action"] for own in new]).mean(axis=0))
    elif name == "g1-v2.1":
        assert listed("fixed")[3:] == listed(source)[3:]  # their data is absent
        assert_allclose(listed("fixed")[2]["stats/action/mean"], new[2]["action"].mean(axis=0))
    else:
        old, own = (list(replay.read_episodes(path))[1] for path in (source, "fixed"))
        assert_array_equal(own.image("primary", 40), old.image("primary", 42))


def test_a_fault_that_lost_information_gets_advice(data):
    file = planted(data / LIFT, "a.hdf5", "actions", lambda own: np.clip(own, -0.3, 0.3) / 2)
    with pytest.raises(replay.ReplayError, match=r"information was lost, convert.*keep\.txt"):
        fix(file, "# No convention can mend this.")
    report = fix(file, DOUBLE)
    assert report.exit_code == 1
    assert mentions(report.notes, "still mismatched have lost information")


def test_rlds_gets_advice(data):
    with pytest.raises(replay.ReplayError, match=r"cannot be rewritten.*read_episodes"):
        fix(data / HUMAN, correction("rescale", ["action"], scale=2))
    assert not Path("fixed").exists()
    old, new = (first_episode(data / HUMAN, config=own) for own in (None, "convention.toml"))
    assert_allclose(new.actions, 2 * old.actions)


def test_an_hdf5_file_that_is_damaged_beyond_copying(data):
    with h5py.File(halved(data)) as file:
        address = h5py.h5o.get_info(file["data/demo_1/rewards"].id).addr
    with Path("a.hdf5").open("r+b") as file:
        file.seek(address)
        file.write(bytes(64))
    with pytest.raises(replay.ReplayError, match=r"a\.hdf5 cannot be copied.*demo_1/rewards"):
        fix("a.hdf5", DOUBLE)
    assert not Path("fixed").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (correction("rescale", ["action"], scale=2), "nothing was written.*Did you mean 'actions'"),
        (correction("shift", ["actions"], steps=70), "leave none of its 59 rows"),
        (DOUBLE + 'episodes = ["demo_01"]', "not there: demo_01. Did you mean 'demo_1'"),
        ("tolerances.gripper_mm = 9", "holds nothing that a copy could store"),
    ],
)
def test_a_convention_that_corrects_nothing_writes_nothing(data, text, message):
    with pytest.raises(replay.ReplayError, match=message):
        fix(data / LIFT, text)
    assert [file.name for file in Path().iterdir()] == ["convention.toml"]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("set", "exists"),
        (".", "exists"),
        ("taken", "taken.convention.toml exists"),
        ("set/new", "inside the dataset"),
        ("alias/new", "inside the dataset"),
        ("set/linked/new", "inside the dataset"),
        ("taken.convention.toml/new", "not a writable folder"),
    ],
)
def test_a_target_that_is_not_free_is_refused(data, out, message):
    for name in ("set", "other"):
        Path(name).mkdir()
    Path("alias").symlink_to("set")
    Path("set/linked").symlink_to("../other")
    Path("taken.convention.toml").touch()
    shutil.copyfile(data / LIFT, "set/a.hdf5")
    with pytest.raises(replay.ReplayError, match=message):
        fix("set", DOUBLE, out)


def test_a_full_disk_leaves_nothing_behind(aloha, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    folder = lerobot(aloha, "v2.1", late)
    monkeypatch.setattr("replay.formats.lerobot.statistics.Spool.add", fail)
    with pytest.raises(replay.ReplayError, match="Cannot write fixed: No space left"):
        fix(folder, correction("shift", ["action"], steps=1))
    assert not Path("fixed").exists()


def test_the_command(data):
    command = ("fix", halved(data), "--config", convention(DOUBLE), "--out", "new/a.hdf5")
    done = call_replay(*command)
    assert (done.returncode, done.stderr) == (0, "")
    assert "2 episodes: 2 reproduced" in done.stdout and "Copy: new/a.hdf5" in done.stdout
    done = call_replay(*command)
    assert done.returncode == 2 and "nothing is replaced" in done.stderr

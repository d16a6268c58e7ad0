"""A dataset's tables, indices, timestamps, statistics and videos, against its rows."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from imageio_ffmpeg import get_ffmpeg_exe

import replay
from replay.formats.lerobot.mp4 import frame_times_s
from tests.helpers import HUMAN, first, mentions
from tests.support.fixing import fix

TWIN, ALOHA = "lerobot/canonical80-v3.0", "lerobot/aloha-v3.0"
DATA, TABLE = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"


def copy_of(folder):
    shutil.copytree(folder, "copy", copy_function=shutil.copyfile)
    for path in (Path("copy"), *Path("copy").rglob("*")):
        path.chmod(0o755)
    return Path("copy")


def edit(file, name, change):
    table = pq.read_table(file)
    values = pa.array(change(np.array(table[name].to_pylist())).tolist(), table[name].type)
    pq.write_table(table.set_column(table.column_names.index(name), name, values), file)


def ffmpeg(*arguments):
    command = [get_ffmpeg_exe(), "-y", "-nostdin", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


def decoded_times_s(video):
    lines = ffmpeg("-i", video, "-vf", "showinfo", "-f", "null", "-").split("pts_time:")[1:]
    return np.array([float(line.split()[0]) for line in lines])


def encode(video, codec, rate_hz, frames):
    ffmpeg(
        "-f",
        "lavfi",
        "-i",
        f"testsrc=s=64x64:r={rate_hz}",
        "-frames:v",
        frames,
        "-c:v",
        codec,
        video,
    )


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "verdicts", "words"),
    [
        ("table-names-wrong-rows", "mm", "puts it in rows 120 to 293"),
        ("video-offsets-of-another-episode", "rm", "overlaps that of episode 0"),
        ("video-too-short", "mm", "lasts 3.304 s"),
        ("timestamps-zero", "mm", "timestamps do not increase"),
        ("table-names-wrong-file", "rr", "names another data file"),
    ],
)
def test_the_cases(field, name, verdicts, words):
    report = replay.verify(field / "cases" / name)
    assert "".join(result.verdict[0] for result in report.episodes) == verdicts
    assert mentions([report.episodes[1].reason, *report.episodes[1].warnings], words)


def test_sound_datasets_have_no_warning(data, field):
    for folder in (data / TWIN, data / ALOHA, data / "lerobot/g1-v2.1", field / "lerobot/so101"):
        assert replay.verify(folder, episodes="0:2", strict=True).exit_code == 0


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("file", "column", "change", "verdict", "words"),
    [
        (DATA, "index", lambda v: v % 143, "mismatched", "'index' does not count"),
        (DATA, "frame_index", lambda v: 2 * v, "reproduced", "frame_index does not count"),
        (DATA, "timestamp", lambda v: 2 * v, "mismatched", "and its rows 17.94 s"),
        (DATA, "timestamp", lambda v: v + 0.01, "reproduced", "has no frame at some"),
        (DATA, "task_index", lambda v: v + 5, "reproduced", "task that is not listed"),
        (TABLE, "length", lambda v: v + 1, "reproduced", "lists 151 rows"),
        (TABLE, "episode_index", lambda v: v[::-1], "mismatched", "row 1 of the episode table"),
    ],
)
def test_a_wrong_column(data, file, column, change, verdict, words):
    edit(copy_of(data / TWIN) / file, column, change)
    result = replay.verify("copy", episodes="1").episodes[0]
    assert result.verdict == verdict
    assert mentions([result.reason, *result.warnings], words)


@pytest.mark.parametrize(
    ("content", "verdict"),
    [
        (lambda whole: b"", "mismatched"),
        (lambda whole: whole[: len(whole) // 2], "mismatched"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "reproduced"),
    ],
)
def test_a_video_that_is_cut_fails_and_a_pointer_warns(data, content, verdict):
    (video,) = copy_of(data / TWIN).rglob("*.mp4")
    video.write_bytes(content(video.read_bytes()))
    result = first("copy")
    assert (result.verdict, bool(result.warnings)) == (verdict, verdict == "reproduced")


def test_a_diagnosis_names_a_wrong_table_and_searches_no_further(field):
    report = replay.diagnose(field / "cases/table-names-wrong-rows")
    assert ([cause.kind for cause in report.causes], report.exit_code) == (["metadata"], 1)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_the_header_gives_the_times_that_a_decoder_does(codec):
    encode("a.mp4", codec, "30000/1001", 40)
    np.testing.assert_allclose(frame_times_s(Path("a.mp4")), decoded_times_s("a.mp4"), atol=1e-5)


def test_a_damaged_header_never_raises_anything_else():
    encode("a.mp4", "libx264", 30, 10)
    whole, random = np.frombuffer(Path("a.mp4").read_bytes(), np.uint8), np.random.default_rng(0)
    start, refused = whole.tobytes().index(b"moov"), 0
    for index in range(300):
        damaged = whole.copy()
        damaged[random.integers(start, len(whole), 3)] = random.integers(256, size=3)
        Path(f"{index}.mp4").write_bytes(damaged)
        try:
            frame_times_s(Path(f"{index}.mp4"))
        except replay.ReplayError:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize("factor", [0.5, 57.3])
def test_stale_statistics_of_the_dataset_are_warned_of(field, factor):
    file = copy_of(field / "lerobot/so101") / "meta/stats.json"
    stated = json.loads(file.read_text())
    stated["action"] = {k: np.multiply(v, factor).tolist() for k, v in stated["action"].items()}
    file.write_text(json.dumps(stated))
    expected = "the metadata: the statistics of 'action' are not those of its values"
    assert first("copy").warnings == [expected]


def test_stale_statistics_of_an_episode_are_warned_of(data, field):
    edit(copy_of(field / "lerobot/so101") / TABLE, "stats/action/mean", lambda v: v + 1)
    assert mentions(first("copy").warnings, "statistics of 'action'")
    shutil.rmtree("copy")
    file = next(copy_of(data / "lerobot/g1-v2.1").rglob("episode_000000.parquet"))
    edit(file, "observation.state", lambda v: v + 0.01)
    assert mentions(first("copy").warnings, "statistics of 'observation.state'")


def test_records_beyond_the_listed_length_of_a_shard_are_warned_of(data):
    file = copy_of(data / HUMAN) / "dataset_info.json"
    info = json.loads(file.read_text())
    info["splits"][0]["shardLengths"] = ["1"]
    file.write_text(json.dumps(info))
    assert mentions(first("copy").warnings, "holds 2 episodes")


def test_another_rate_keeps_hevc_frames_and_language_rows_on_their_timestamps(data):
    (video,) = copy_of(data / ALOHA).rglob("*.mp4")
    encode(video, "libx265", 50, 400)
    table = pq.read_table(Path("copy", DATA))
    kind = pa.list_(pa.struct({"content": pa.string(), "timestamp": pa.float32()}))
    rows = [[{"content": "reach", "timestamp": 0}, {"content": "pass", "timestamp": 3}]] * 400
    pq.write_table(table.append_column("language_persistent", pa.array(rows, kind)), f"copy/{DATA}")
    assert not fix("copy", "[recorder]\nrate_hz = 30").episodes[0].warnings
    (video,) = Path("fixed").rglob("*.mp4")
    np.testing.assert_allclose(decoded_times_s(video), np.arange(400) / 30, atol=5e-5)
    moved = pq.read_table(Path("fixed", DATA))["language_persistent"]
    assert (moved.type, [row["timestamp"] for row in moved[7].as_py()]) == (kind, [0, 5])


def test_fix_corrects_a_copy_of_the_action_that_no_check_reads(data):
    table = pq.read_table(copy_of(data / ALOHA) / DATA)
    grippers = np.array(table["action"].to_pylist(), np.float32)[:, 6]
    table = table.append_column("action.gripper", pa.array(grippers))
    pq.write_table(table.append_column("action.other", pa.array(grippers + 1)), f"copy/{DATA}")
    report = fix("copy", '[[corrections]]\ndo = "shift"\ncolumns = ["action"]\nsteps = 1')
    fixed = pq.read_table(Path("fixed", DATA))["action.gripper"].to_numpy()
    np.testing.assert_array_equal(fixed, grippers[1:])
    assert mentions(report.notes, "action.other: not corrected")

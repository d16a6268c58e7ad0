"""LeRobot's containers, as they are really found."""

import io
import json
import pickle
import shutil
import subprocess
from pathlib import Path
from unittest.mock import patch

import imageio.v2 as imageio
import imageio_ffmpeg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import replay
from replay.formats.lerobot import parquet
from tests.helpers import call_replay, first, first_episode, mentions, run_python
from tests.support import lerobot_files as files
from tests.support.lerobot_files import STATE

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.fixture
def aloha(data):
    """The real episode's first rows, which meet no object."""
    (episode,) = files.read(data / "lerobot/aloha-v3.0")
    return {name: values[:40] for name, values in episode.items()}


def written(episodes, **options):
    return files.write("dataset", episodes, **{"fps": 50, "robot_type": "aloha"} | options)


def verdicts(path, **options):
    return [result.verdict for result in replay.verify(path, **options).episodes]


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_each_version_is_read_with_other_names_and_wrong_totals(aloha, version):
    renamed = {"state": aloha[STATE], "actions": aloha["action"]}
    report = replay.verify(written([renamed] * 3, version=version, total_episodes=5))
    assert [(e.id, e.verdict, e.steps) for e in report.episodes] == [
        (f"episode_{index}", "reproduced", 40) for index in range(3)
    ]
    assert mentions(report.notes, "2 of the 5 episodes")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_only_the_needed_columns_are_read_and_none_is_unpickled(aloha):
    pickles = [pickle.dumps(Trap())] * 40
    extras = {"observation.depth": np.zeros((40, 900)), "extras": pickles}
    with patch.object(parquet, "read_cells", wraps=parquet.read_cells) as reads:
        result = first(written([aloha | extras]))
    assert result.verdict == "reproduced"
    assert mentions(result.unchecked, "observation.depth, extras")
    assert not {call.args[1] for call in reads.call_args_list} & set(extras)
    assert "does not hold numbers" in first(written([aloha | {"action": pickles}])).reason
    assert not Path("unpickled").exists()


@pytest.mark.slow
def test_a_damaged_file_costs_only_its_episodes(aloha):
    ragged = aloha | {"action": [row[: 13 + step % 2] for step, row in enumerate(aloha["action"])]}
    folder = written([aloha, aloha, aloha, ragged, aloha], version="v2.1")
    parts = sorted(folder.glob("data/*/*"))
    parts[0].write_text(LFS_POINTER)
    parts[1].write_bytes(parts[1].read_bytes()[:500])
    parts[2].unlink()
    (folder / "meta/episodes.jsonl").write_text("{")
    report = replay.verify(folder)
    causes = ("Git LFS pointer", "cannot be read as parquet", "unequal width", "in tolerance")
    for result, cause in zip(report.episodes, causes, strict=True):
        assert cause in result.reason
    assert mentions(report.notes, "absent: 2")
    assert mentions(report.notes, "episode table")

    folder = written([aloha])
    (folder / "data/chunk-000/file-001.parquet").write_text(LFS_POINTER)
    assert verdicts(folder, jobs=2) == ["reproduced", "unreadable"]


def test_the_note_on_absent_episodes_names_their_file(aloha):
    folder = written([aloha], total_episodes=2)
    assert mentions(replay.verify(folder).notes, "(missing from data/chunk-*/file-*.parquet)")

    table = {"episode_index": [0, 1], "data/chunk_index": [0, 0], "data/file_index": [0, 7]}
    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.table(table), folder / "meta/episodes/chunk-000/file-000.parquet")
    assert mentions(replay.verify(folder).notes, "(missing from data/chunk-000/file-007.parquet)")


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"fps": 0}, "fps"),
        ({"data_path": "../{episode_index}.parquet"}, "leaves the dataset"),
    ],
)
def test_bad_metadata_is_named(aloha, info, words):
    folder = written([aloha])
    stated = json.loads((folder / "meta/info.json").read_text())
    (folder / "meta/info.json").write_text(json.dumps(stated | info))
    with pytest.raises(replay.ReplayError, match=words):
        replay.verify(folder)


def test_data_that_lies_elsewhere_than_stated_is_read_and_reported(aloha):
    folder = written([aloha])
    stated = json.loads((folder / "meta/info.json").read_text())
    stated["data_path"] = "{episode_index.__class__}.parquet"
    (folder / "meta/info.json").write_text(json.dumps(stated))
    report = replay.verify(folder)
    assert report.episodes[0].is_sound and mentions(report.notes, "contradicts the files")
    shutil.rmtree(folder / "data")
    with pytest.raises(replay.ReplayError, match="has no data"):
        replay.verify(folder)


def test_one_file_of_a_dataset_points_to_its_folder(aloha):
    with pytest.raises(replay.ReplayError, match="Pass its folder"):
        replay.verify(next(written([aloha]).glob("data/*/*")))


@pytest.mark.parametrize("codec", ["libx264", "libaom-av1"])
def test_each_episodes_frames_start_at_its_offset(aloha, codec):
    template = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    features = {"observation.images.top": {"dtype": "video"}}
    folder = written([aloha] * 2, video_path=template, features=features)
    video = folder / "videos/observation.images.top/chunk-000/file-003.mp4"
    video.parent.mkdir(parents=True)
    greys = np.repeat(np.arange(80, dtype=np.uint8) * 3, 32 * 32 * 3)
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "32x32", "-r", "50", "-i", "-"]
    encode = ["-c:v", codec, "-crf", "4", "-pix_fmt", "yuv420p", "-v", "error", video]
    subprocess.run(
        [imageio_ffmpeg.get_ffmpeg_exe(), *source, *encode], input=greys.tobytes(), check=True
    )
    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    key = "videos/observation.images.top"
    table = {
        "episode_index": [0, 1],
        f"{key}/from_timestamp": [0, 0.8],
        f"{key}/file_index": [3, 3],
    }
    pq.write_table(pa.table(table), folder / "meta/episodes/chunk-000/file-000.parquet")

    for start, episode in zip((0, 40), replay.read_episodes(folder), strict=True):
        for row in (0, 1, 22, 39):
            assert episode.image("top", row).mean() == pytest.approx(3 * (start + row), abs=1.4)
    video.write_text(LFS_POINTER)
    with pytest.raises(replay.ReplayError, match="LFS"):
        episode.image("top", 0)


def test_real_videos_and_stored_images_are_read(data, aloha):
    folder = data / "lerobot/canonical80-v3.0"
    with imageio.get_reader(next(folder.glob("videos/*/*/*.mp4"))) as video:
        expected = video.get_data(143 + 30)
    np.testing.assert_array_equal(
        first_episode(folder, episodes="1").image("primary", 30), expected
    )
    assert first_episode(data / "lerobot/gr1-v2.0").image("ego_view", 5).shape == (256, 256, 3)

    jpeg = io.BytesIO()
    Image.new("RGB", (16, 8), (200, 30, 30)).save(jpeg, "JPEG")
    stored = {"observation.images.top": [{"bytes": jpeg.getvalue(), "path": None}] * 40}
    frame = first_episode(written([aloha | stored])).image("top", 7)
    assert np.abs(frame.astype(int) - (200, 30, 30)).max() < 4


@pytest.mark.slow
def test_aloha_gives_the_figures_of_its_act_file_without_torch_or_video(data):
    with patch("imageio_ffmpeg.read_frames", side_effect=AssertionError("a video was decoded")):
        ours = first(data / "lerobot/aloha-v3.0")
    theirs = first(data / "aloha/sim_transfer_cube_scripted")
    assert (ours.verdict, ours.open_loop, ours.one_step) == (
        "reproduced",
        theirs.open_loop,
        theirs.one_step,
    )
    script = "import replay, sys; replay.verify(sys.argv[1]); print('torch' in sys.modules)"
    assert run_python("-c", script, data / "lerobot/aloha-v3.0").stdout.strip() == "False"


@pytest.mark.parametrize(
    ("name", "understood", "absent"),
    [
        ("gr1-v2.0", "22:29 commands the joints of right", "4 of the 5 episodes"),
        ("g1-v2.1", "0:7 joints of left", "97 of the 100"),
        ("droid-v3.0", "3:6 rotation of arm_eef", "exterior_image_2_left are absent"),
    ],
)
@pytest.mark.sweep
def test_what_is_read_of_robots_without_a_model_is_shown_and_pinned(data, name, understood, absent):
    shown = call_replay("inspect", data / "lerobot" / name, "--write-config", "start.toml")
    assert (shown.returncode, understood in shown.stdout) == (0, True)
    report = replay.verify(data / "lerobot" / name)
    assert report.exit_code == (3 if "droid" in name else 0)  # it keeps one number of its joints
    assert mentions(report.notes, absent)
    pinned = replay.verify(data / "lerobot" / name, config="start.toml")
    for again, result in zip(pinned.episodes, report.episodes, strict=True):
        assert again.model_copy(update={"assumed": result.assumed}) == result


def test_a_written_convention_never_replaces_a_file(data):
    Path("mine.toml").write_text("# mine")
    done = call_replay("inspect", data / "lerobot/g1-v2.1", "--write-config", "mine.toml")
    assert (done.returncode, Path("mine.toml").read_text()) == (2, "# mine")


def test_a_tree_of_several_formats_is_verified(data, aloha):
    files.write("tree/a", [aloha], fps=50, robot_type="aloha")
    shutil.copyfile(data / "robotwin/adjust_bottle/demo_clean/data/episode0.hdf5", "tree/b.hdf5")
    assert [(e.id, e.verdict) for e in replay.verify("tree").episodes] == [
        ("a/episode_0", "reproduced"),
        ("b", "reproduced"),
    ]

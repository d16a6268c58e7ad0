"""File layouts, episode selections and damaged input."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import replay
from tests.helpers import HUMAN, first, first_episode, mentions
from tests.support.faults import copy_hdf5, edit_examples, edit_features, first_rows, without


@pytest.fixture
def lift(data):
    return data / "robosuite/lift-ph.hdf5"


def ids(path, spec=None):
    return [episode.id for episode in replay.read_episodes(path, episodes=spec)]


def writable_copy(folder):
    copy = Path(shutil.copytree(folder, "copy", copy_function=shutil.copyfile))
    copy.chmod(0o755)
    return copy


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("0", [0]),
        ("2:4", [2, 3]),
        ("5:", [5, 6]),
        ("-1", [6]),
        (" 4, 1,4 ", [4, 1]),
        ("demo_3,0", [3, 0]),
    ],
)
def test_selection(data, spec, expected):
    assert ids(data / "robosuite/two-arm-handover.hdf5", spec) == [f"demo_{n}" for n in expected]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("9", "no episode at position 9"),
        ("demo1", "Did you mean 'demo_1'"),
        ("5:9", "selects none"),
    ],
)
def test_a_selection_of_nothing_is_an_error(lift, spec, message):
    with pytest.raises(replay.ReplayError, match=message):
        ids(lift, spec)


def test_masks(lift):
    assert ids(lift, "mask:train") == ["demo_1"]
    assert ids(lift, "valid") == ["demo_0"]


def test_natural_order(lift):
    with h5py.File(lift) as old, h5py.File("a.hdf5", "w") as new:
        for name in ("demo_10", "demo_2"):
            old.copy("data/demo_0", new.require_group("data"), name)
    assert ids("a.hdf5") == ["demo_2", "demo_10"]


def test_any_folder_above_a_tfds_version_will_do(data):
    assert [len(ids(folder)) for folder in (data / HUMAN, *(data / HUMAN).parents[:3])] == [
        2,
        2,
        4,
        10,
    ]
    assert len(set(ids(data / "rlds"))) == 10


def test_both_containers_hold_the_same(data):
    one, other = (first_episode(data / "rlds" / n) for n in ("can-tfrecord", "can-array-record"))
    np.testing.assert_array_equal(one.actions, other.actions)
    np.testing.assert_array_equal(one.image("image", 3), other.image("image", 3))


def test_the_config_with_camera_images_and_nested_metadata(data):
    def edit(features):
        for key in ("agent_id", "episode_id", "episode_index"):
            features[f"episode_metadata/{key}"].CopyFrom(features.pop(key))
        # No PNG, so the verdict below shows that images are not decoded.
        features["steps/observation/agentview_image"].bytes_list.value.extend([b"none"] * 21)

    def describe(top, steps):
        nested = {key: top.pop(key) for key in ("agent_id", "episode_id", "episode_index")}
        top["episode_metadata"] = steps["observation"] | {"featuresDict": {"features": nested}}
        steps["observation"]["featuresDict"]["features"]["agentview_image"] = steps["image"]

    folder = edit_examples(data / HUMAN, Path("images"), edit)
    edit_features(folder, describe)
    episode = first(folder)
    assert (episode.id, episode.verdict) == (ids(data / HUMAN)[0], "reproduced")
    assert mentions(episode.unchecked, "agentview_image")


def test_images_are_read_on_request(data):
    path = data / "robosuite/lift-mh-images.hdf5"
    episode = first_episode(path)
    with h5py.File(path) as file:
        expected = file["data/demo_0/obs/agentview_image"][7]
    np.testing.assert_array_equal(episode.image("agentview_image", 7), expected)
    with pytest.raises(replay.ReplayError, match="Did you mean 'agentview_image'"):
        episode.image("agentview", 0)


def test_the_format_is_told_from_the_content(lift):
    Path("données 1").mkdir()
    shutil.copyfile(lift, "données 1/demos.bin")
    assert ids("données 1") == ["demo_0", "demo_1"]


def test_a_model_stored_beside_the_file(lift):
    with h5py.File(lift) as file:
        xml = file["data/demo_0"].attrs["model_file"]
    copy = copy_hdf5(lift, "a.hdf5", episodes=["demo_0"], attributes={"model_file": "model_0.xml"})
    assert "model_0.xml" in first(copy).reason
    Path("models").mkdir()
    Path("models/model_0.xml").write_text(xml)
    assert first(copy).verdict == "reproduced"


def test_flat_metadata_in_bytes_with_the_old_name_for_damping(lift):
    def verdict(damping):
        stated = {
            "env_name": "Lift",
            "controller_configs": {"type": "OSC_POSE", "damping": damping},
        }
        attributes = {"env_args": np.bytes_(json.dumps(stated))}
        return first(copy_hdf5(lift, "a.hdf5", attributes=attributes)).verdict

    assert (verdict(1), verdict(2)) == ("reproduced", "mismatched")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_coarser_numbers_are_not_blamed(lift, dtype):
    def store(columns):
        columns.update({name: values.astype(dtype) for name, values in columns.items()})

    episode = first(copy_hdf5(lift, "a.hdf5", store))
    assert episode.verdict in ("reproduced", "drifted")
    assert mentions(episode.unchecked, "float16") == (dtype is np.float16)


def test_a_constant_among_the_observations(lift):
    episode = first(copy_hdf5(lift, "a.hdf5", lambda columns: columns.update({"obs/goal": [3]})))
    assert (episode.verdict, mentions(episode.unchecked, "goal")) == ("reproduced", True)


def test_a_state_after_the_last_action_is_used(lift):
    def drop_last_action(columns):
        columns["actions"] = columns["actions"][:-1]

    episode = first(copy_hdf5(lift, "a.hdf5", without("next_obs"), drop_last_action))
    assert (episode.verdict, episode.steps) == ("reproduced", 58)
    assert not mentions(episode.unchecked, "last action")


def changed(name, change):
    return lambda columns: columns.update({name: change(columns[name])})


@pytest.mark.parametrize(
    ("damage", "verdict", "words"),
    [
        (without("actions"), "unreadable", "no column 'actions'"),
        (changed("actions", lambda a: a[:30]), "unreadable", "30 actions but 59 rows"),
        (changed("actions", lambda a: np.where(a > 0.9, np.nan, a)), "unreadable", "NaN"),
        (changed("actions", lambda a: a.astype("S8")), "unreadable", "does not hold numbers"),
        (changed("obs/object", lambda a: a + np.inf), "unreadable", "NaN or huge at row 0"),
        (changed("obs/robot0_eef_pos", lambda a: a[:, :2]), "unreadable", "2 wide"),
        (changed("states", lambda a: a[:, :-1]), "unreadable", "31 wide"),
        (changed("actions", lambda a: a[:, :5]), "unverifiable", "5 wide"),
        (first_rows(1), "unverifiable", "nothing to compare"),
        (first_rows(0), "unverifiable", "nothing to compare"),
        (without("states", "obs", "next_obs"), "unverifiable", "neither states nor observations"),
        (without("states", "obs/robot0_gripper"), "unverifiable", "the start of robot0_gripper"),
        (
            without("states", "obs/robot0_joint", "obs/robot0_eef"),
            "unverifiable",
            "the start of robot0",
        ),
    ],
)
def test_a_bad_episode_costs_only_itself(lift, damage, verdict, words):
    def in_first(columns):
        if len(columns["actions"]) == 59:
            damage(columns)

    report = replay.verify(copy_hdf5(lift, "a.hdf5", in_first))
    assert [episode.verdict for episode in report.episodes] == [verdict, "reproduced"]
    assert words in report.episodes[0].reason
    assert report.episodes[0].open_loop == {}
    assert report.exit_code == (2 if verdict == "unreadable" else 0)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"env_args": "{"}, "env_args is not a JSON object"),
        ({"env_args": '{"control_freq": 0}'}, "control_freq"),
        ({"env_args": '{"controller_configs": {"type": "OSC_POSE", "kp": [1, 2]}}'}, "kp has 2"),
        ({"model_file": lambda xml: xml[:5000]}, "XML is malformed"),
    ],
)
def test_bad_metadata(lift, attributes, words):
    episode = first(copy_hdf5(lift, "a.hdf5", attributes=attributes))
    assert episode.verdict == "unreadable"
    assert words in episode.reason


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"hello", "not an HDF5 file"),
        (None, "truncated"),
    ],
)
def test_a_bad_file(lift, content, message):
    Path("folder").mkdir()
    Path("folder/bad.hdf5").write_bytes(lift.read_bytes()[:9999] if content is None else content)
    with pytest.raises(replay.ReplayError, match=message):
        replay.verify("folder/bad.hdf5")
    shutil.copyfile(lift, "folder/good.hdf5")
    report = replay.verify("folder")
    assert [e.verdict for e in report.episodes] == ["unreadable", "reproduced", "reproduced"]
    assert report.exit_code == 2


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda stored: stored[:-100], "cut short"),
        (lambda stored: stored[:-100] + bytes([stored[-100] ^ 1]) + stored[-99:], "checksum"),
    ],
)
def test_a_damaged_tfrecord(data, damage, words):
    (shard,) = writable_copy(data / HUMAN).glob("*tfrecord*")
    shard.write_bytes(damage(shard.read_bytes()))
    sound, damaged = replay.verify("copy").episodes
    assert (sound.verdict, damaged.verdict) == ("reproduced", "unreadable")
    assert words in damaged.reason


def test_a_damaged_or_missing_array_record(data):
    (shard,) = writable_copy(data / HUMAN.replace("tfrecord", "array-record")).glob("*record-*")
    shard.write_bytes(shard.read_bytes()[:70_000])
    assert "cut short or damaged" in first("copy").reason
    shard.unlink()
    assert "is missing" in first("copy").reason


def test_a_dataset_cannot_name_a_module_to_import(data):
    def rename(top, steps):
        steps["reward"]["pythonClassName"] = "this.Feature"

    edit_features(writable_copy(data / HUMAN), rename)
    with pytest.raises(replay.ReplayError, match="not part of tensorflow-datasets"):
        replay.verify("copy")

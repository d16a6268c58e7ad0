"""No path that a dataset states leads out of it, and those that stay within it are followed."""

import re
import shutil
from pathlib import Path

import h5py
import pytest

import replay
from tests.helpers import first, mentions
from tests.support.damaged import edit_json, make
from tests.support.faults import copy_hdf5

ACTIONS = "data/demo_0/actions"


def linked_episode(file, other):
    del file["data/demo_0"]
    file["data/demo_0"] = h5py.ExternalLink(other, "/data/demo_0")


def linked_data(file, other):
    del file["data"]
    file["data"] = h5py.ExternalLink(other, "/data")


def soft_then_external(file, other):
    del file["data/demo_0"]
    file["door"] = h5py.ExternalLink(other, "/")
    file["data/demo_0"] = h5py.SoftLink("/door/data/demo_0")


def through_a_neighbour(file, other):
    with h5py.File("dataset/.hop", "w") as hop:
        hop["data"] = h5py.ExternalLink(other, "/data")
    linked_episode(file, ".hop")


def virtual(file, other, name=ACTIONS):
    layout = h5py.VirtualLayout(file[ACTIONS].shape, float)
    layout[:] = h5py.VirtualSource(other, name, file[ACTIONS].shape)
    del file[ACTIONS]
    file.create_virtual_dataset(ACTIONS, layout)


def virtual_through_a_link(file, other):
    file["door"] = h5py.ExternalLink(other, "/")
    virtual(file, ".", f"door/{ACTIONS}")


def external_storage(file, other):
    raw = Path("dataset", other).with_name(".raw")
    values = file[ACTIONS][()]
    values.tofile(raw)
    del file[ACTIONS]
    file.create_dataset(ACTIONS, values.shape, values.dtype, external=[(raw, 0, values.nbytes)])


WAYS = [
    linked_episode,
    linked_data,
    soft_then_external,
    through_a_neighbour,
    virtual,
    virtual_through_a_link,
    external_storage,
]


def leading_to(data, way, other):
    made = make(data, "robosuite")
    Path("elsewhere").mkdir()
    shutil.copyfile(made.file, "elsewhere/c.hdf5")
    with h5py.File(made.file, "a") as file:
        way(file, other)
    return made


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("other", ["../elsewhere/c.hdf5", "{}/elsewhere/c.hdf5"])
def test_hdf5_is_not_led_outside(data, tmp_path, way, other):
    leading_to(data, way, other.format(tmp_path))
    refused, sound = replay.verify("dataset").episodes
    assert (refused.verdict, sound.verdict) == ("unreadable", "reproduced")
    assert re.search("dataset/.* leads to .*elsewhere.*outside the dataset", refused.reason)
    assert first(".").verdict == "reproduced"  # a folder that holds both


@pytest.mark.parametrize("way", WAYS)
def test_hdf5_may_refer_to_its_neighbours(data, way):
    assert first(leading_to(data, way, "b.hdf5").file).verdict == "reproduced"


@pytest.mark.parametrize("way", [linked_episode, virtual])
def test_the_recorders_path_stands_for_a_neighbour_and_a_missing_one_is_named(data, way):
    made = leading_to(data, way, "/lab/gone/b.hdf5")
    assert first(made.file).verdict == "reproduced"
    Path("dataset/b.hdf5").rename("b.hdf5")  # where HDF5 would look next
    episode = first(made.file)
    assert (episode.verdict, "dataset/b.hdf5 is missing" in episode.reason) == ("unreadable", True)


@pytest.mark.parametrize("way", [linked_episode, virtual])
def test_a_circle_ends(data, way):
    assert "in a circle" in first(leading_to(data, way, "a.hdf5").file).reason


def test_a_link_within_an_episode_is_named_and_never_followed(data):
    made = make(data, "robosuite")
    for name in ("obs", "actions"):
        with h5py.File(made.file, "a") as file:
            del file["data/demo_0"][name]
            file["data/demo_0"][name] = h5py.ExternalLink("b.hdf5", f"/data/demo_0/{name}")
        episode = first(made.file)
        said = episode.unchecked if name == "obs" else [episode.reason]
        assert any(name in words and "a link, which is not followed" in words for words in said)


def test_masks_are_not_read_from_outside(data):
    shutil.copyfile(data / "robosuite/lift-ph.hdf5", "outside.hdf5")
    with h5py.File(path := make(data, "robosuite").file, "a") as file:
        file["mask"] = h5py.ExternalLink("../outside.hdf5", "/mask")
    assert mentions(replay.verify(path).notes, "outside the dataset")


@pytest.mark.parametrize("outside", ["../x", "/x", "a/../../x"])
def test_no_template_leads_outside(data, outside):
    info = make(data, "lerobot v2", folder="a").folder / "meta/info.json"
    whole = info.read_bytes()
    video = {"video_path": "{video_key}.mp4", "features": {outside: {"dtype": "video"}}}
    for changes in ({"data_path": outside}, {"video_path": outside}, video):
        info.write_bytes(whole)
        edit_json(info, **changes)
        with pytest.raises(replay.ReplayError, match=r"info\.json.*leaves the dataset"):
            replay.verify("a")

    info = make(data, "tfrecord", folder="b").folder / "dataset_info.json"
    whole, split = info.read_bytes(), {"name": "train", "shardLengths": [1]}
    for changes in ({"name": outside}, {"splits": [split | {"filepathTemplate": outside}]}):
        info.write_bytes(whole)
        edit_json(info, **changes)
        with pytest.raises(replay.ReplayError, match=r"info\.json.*outside the dataset"):
            replay.verify("b")


def test_tfds_opens_no_file_of_labels(data):
    Path("labels.txt").write_text("secret")
    label = "tensorflow_datasets.core.features.class_label_feature.ClassLabel"
    file = make(data, "tfrecord").folder / "features.json"
    edit_json(file, type=label, content={"names_file": "labels.txt"})
    with pytest.raises(replay.ReplayError, match="from another file"):
        replay.verify("dataset")


def with_model(data, change):
    return copy_hdf5(make(data, "robosuite").file, "a.hdf5", attributes={"model_file": change})


@pytest.mark.parametrize("tag", ["include", "INCLUDE"])
def test_a_model_includes_nothing(data, tmp_path, tag):
    Path("other.xml").write_text("<mujoco><option/></mujoco>")
    added = f'<{tag} file="{tmp_path}/other.xml"/><asset>'
    episode = first(with_model(data, lambda xml: xml.replace("<asset>", added)))
    assert (episode.verdict, f"uses <{tag}>" in episode.reason) == ("unverifiable", True)


def test_a_models_own_mesh_folder_is_not_used(data, tmp_path):
    added = f'<compiler strippath="true" meshdir="{tmp_path}"/><asset>'
    Path("finger.stl").write_text("no mesh")
    episode = first(with_model(data, lambda xml: xml.replace("<asset>", added)))
    assert episode.verdict == "reproduced"


def test_a_model_file_is_taken_from_models_only(data, tmp_path):
    with h5py.File(path := make(data, "robosuite").file, "a") as file:
        Path("model.xml").write_text(file["data/demo_0"].attrs["model_file"])
        file["data/demo_0"].attrs["model_file"] = str(tmp_path / "model.xml")
    assert "dataset/models/model.xml is missing" in first(path).reason

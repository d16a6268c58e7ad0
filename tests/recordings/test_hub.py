"""hf:// paths, through the real client and a server of our own."""

import json
import shutil
from pathlib import Path

import h5py
import pytest

import replay
from replay.formats.hub import open_hub
from tests.helpers import HUMAN, mentions, run_replay
from tests.support import lerobot_files, libero_forms
from tests.support.hub_server import serving

ALOHA = "lerobot/aloha-v3.0"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf/hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield server


def verified(*arguments, exit_code=0):
    done = run_replay("verify", *arguments, "--out", "out")
    assert exit_code in (None, done.returncode), done.stdout + done.stderr
    return json.loads(Path("out/report.json").read_text())


def verdicts(report):
    return [(each["id"], each["verdict"], each["evidence"]) for each in report["episodes"]]


def refusal(*arguments):
    done = run_replay("verify", *arguments, "--out", "out")
    assert done.returncode == 2
    return " ".join(done.stderr.split())


def one_file_each(field, count):
    """A real robot's episodes, repeated, in LeRobot's layout with a file for each."""
    episodes = lerobot_files.read(field / "lerobot/so101")
    repeated = [episodes[index % len(episodes)] for index in range(count)]
    return lerobot_files.write("served", repeated, "v2.1", fps=30)


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.slow
def test_a_sample_of_a_thousand_files_downloads_under_a_twentieth(hub, field):
    folder = one_file_each(field, 1000)
    address = hub.add("lab/many", folder)
    report = verified(address, "--sample", "5", "--jobs", "2")
    assert (report["path"], report["total_episodes"]) == (address, 1000)
    assert [evidence for *_, evidence in verdicts(report)] == ["response"] * 5
    assert 0 < sum(size for _, size in hub.sent) < 0.05 * bytes_in(folder)
    hub.sent.clear()
    verified(address, "--sample", "5")
    assert hub.sent == []


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name", ["robosuite/lift-ph.hdf5", HUMAN, "lerobot/canonical80-v3.0", "robotwin/adjust_bottle"]
)
def test_the_verdicts_are_those_of_the_local_copy(hub, data, name):
    address = f"{hub.add('lab/all', data)}/{name}"
    served = verified(address, "--episodes", ":2", "--jobs", "2")
    assert all(file.startswith(name) for file, _ in hub.sent)
    assert verdicts(served) == verdicts(verified(data / name, "--episodes", ":2"))


@pytest.mark.slow
def test_the_scene_under_extras_is_downloaded_too(hub, stock):
    folder = libero_forms.write_robocasa(stock("Lift", robots=["PandaOmron"], steps=30), "served")
    (episode,) = verified(hub.add("lab/kitchen", Path(folder)))["episodes"]
    assert (episode["verdict"], episode["evidence"]) == ("reproduced", "scene")
    assert "extras/dataset_meta.json" in dict(hub.sent)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cases/table-names-wrong-file", "lerobot/r1-misnamed-file"])
def test_wrong_metadata_loses_no_episode(hub, field, name):
    served = verified(hub.add("lab/odd", field / name), "--episodes", ":2", exit_code=None)
    assert verdicts(served) == verdicts(verified(field / name, "--episodes", ":2", exit_code=None))


@pytest.mark.slow
def test_a_folder_of_sound_and_broken_datasets_is_read_as_a_local_one(hub, data):
    for name in "abc":
        shutil.copytree(data / "lerobot/g1-v2.1", f"all/{name}")
    Path("all/b/meta/info.json").unlink()
    Path("all/c/meta/info.json").write_text("{")
    shutil.copy(data / "robotwin/adjust_bottle/demo_clean/data/episode0.hdf5", "all")
    shutil.copy(data / "robosuite/lift-ph.hdf5", "all")
    served = verified(hub.add("lab/all", Path("all")), exit_code=2)
    assert verdicts(served) == verdicts(verified("all", exit_code=2))
    assert [verdict for _, verdict, _ in verdicts(served)].count("unreadable") == 2


@pytest.mark.slow
def test_a_link_to_another_file_is_not_blamed_on_the_data(hub, data):
    Path("linked").mkdir()
    shutil.copy(data / "robosuite/lift-ph.hdf5", "linked/part.hdf5")
    with h5py.File("linked/all.hdf5", "w") as file:
        file["data/demo_0"] = h5py.ExternalLink("part.hdf5", "data/demo_0")
    address = hub.add("lab/linked", Path("linked"))
    assert "pass the folder: hf download lab/linked" in refusal(f"{address}/all.hdf5")


@pytest.mark.slow
def test_an_rlds_episode_is_chosen_by_the_id_in_its_record(hub, data):
    name = replay.verify(data / HUMAN, episodes="1").episodes[0].id
    (episode,) = verified(hub.add("lab/can", data / HUMAN), "--episodes", name)["episodes"]
    assert (episode["id"], episode["position"]) == (name, 1)


@pytest.mark.slow
def test_files_of_one_episode_are_downloaded_when_chosen(hub, data):
    Path("served").mkdir()
    for index in range(6):
        shutil.copy(data / "aloha/sim_insertion_human/episode_0.hdf5", f"served/e{index}.hdf5")
        with h5py.File(f"served/e{index}.hdf5", "r+") as file:
            file.attrs["number"] = index  # the cache holds equal files only once
    report = verified(hub.add("lab/act", Path("served")), "--episodes", "4")
    assert report["total_episodes"] == 6
    assert [file for file, _ in hub.sent] == ["e0.hdf5", "e4.hdf5"]


@pytest.mark.slow
def test_a_video_is_downloaded_only_to_be_drawn(hub, data):
    address = hub.add("lab/cube", data / ALOHA)
    assert mentions(verified(address)["notes"], "videos that are not downloaded (1)")
    assert not any(file.endswith(".mp4") for file, _ in hub.sent)
    hub.cut_off.update(
        str(file.relative_to(data / ALOHA)) for file in (data / ALOHA).rglob("*.mp4")
    )
    done = run_replay("diagnose", address)
    assert done.returncode == 2 and "could not be downloaded" in done.stderr
    hub.cut_off.clear()
    assert verified(address, "--videos", "all")["episodes"][0]["video"]
    assert not mentions(verified(address)["notes"], "not downloaded")


@pytest.mark.slow
def test_a_revision_is_read_and_a_fixed_copy_is_whole(hub, data):
    Path("old").mkdir()
    with h5py.File(shutil.copy(data / "robosuite/lift-ph.hdf5", "old/lift.hdf5"), "r+") as file:
        for demo in file["data"].values():
            demo["actions"][:, 0] *= -1
    hub.add("lab/lift", data / "robosuite")
    address = hub.add("lab/lift", Path("old"), "refs/pr/1") + "@refs%2Fpr%2F1"
    assert run_replay("diagnose", address, "--out", "found").returncode == 1
    done = run_replay("fix", address, "--config", "found/convention.toml", "--out", "fixed")
    assert done.returncode == 0, done.stderr
    assert not Path("fixed/lift.hdf5").is_symlink()
    verified("fixed")


@pytest.mark.slow
def test_what_cannot_be_had_is_explained(hub, data):
    address = hub.add("lab/cube", data / ALOHA)
    assert "hf://datasets/lab/absent was not found" in refusal("hf://datasets/lab/absent")
    assert "a revision that the dataset does not have" in refusal(f"{address}@v9")
    assert f"{address}/absent holds no files" in refusal(f"{address}/absent")
    hub.gated.add("lab/cube")
    assert "is gated. Accept its terms" in refusal(address)


@pytest.mark.slow
def test_a_second_run_goes_on_after_an_interrupted_download(hub, field):
    address = hub.add("lab/few", one_file_each(field, 4))
    lost = "data/chunk-000/episode_000002.parquet"
    hub.cut_off.add(lost)
    assert f"{lost} of lab/few could not be downloaded" in refusal(address)
    assert not Path("out/report.json").exists()
    hub.cut_off.clear()
    hub.sent.clear()
    assert len(verdicts(verified(address))) == 4
    assert [file for file, _ in hub.sent] == [lost]


@pytest.mark.parametrize(
    "address", ["hf://lab/name", "hf://datasets/lab", "hf://datasets/a/b/../c"]
)
def test_a_malformed_address_is_refused_before_any_request(address):
    with pytest.raises(replay.ReplayError, match="is not of the form hf://datasets/OWNER/NAME"):
        open_hub(address)


def test_a_datasets_web_page_is_answered_with_its_address():
    with pytest.raises(replay.ReplayError, match=r"pass hf://datasets/lab/name$"):
        replay.verify("https://huggingface.co/datasets/lab/name/tree/main")

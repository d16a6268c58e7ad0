"""Results are kept as they finish, and `--resume` trusts only those that are still true."""

import json
import os
import re
import resource
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import replay
from replay.core.files import package_dir
from replay.formats.dataset import Dataset
from replay.pipeline.fingerprint import software
from replay.pipeline.job import Outcome
from replay.pipeline.journal import open_journal
from tests.helpers import convention, run_replay
from tests.support.damaged import edit_json, make
from tests.support.runs import many_episodes, outputs, started, stored, wait_for_results

ROOT = Path(__file__).parents[2]
JOURNAL = Path("out/resume.jsonl")


@pytest.fixture
def resumed(capsys):
    """Resumes into `out`, holds that against a fresh run, and returns how many were kept."""

    def resume(path="a.hdf5", **options):
        report = replay.verify(path, out="out", resume=True, progress=True, **options)
        assert report == replay.verify(path, **options)
        return int(re.search(r"Resumed: (\d+) of", capsys.readouterr().err)[1])

    return resume


@pytest.fixture
def finished(data):
    replay.verify(many_episodes(data, "a.hdf5", 3), out="out")


@pytest.mark.slow
def test_a_killed_run_goes_on_to_the_files_of_an_unbroken_one(data):
    file = many_episodes(data, "a.hdf5", 30, faulty=[1, 25])
    replay.verify(file, out="whole")
    with started("-m", "replay", "verify", file, "--jobs", 1) as run:
        wait_for_results(run, "replay-out", 3)
        run.kill()
    assert not Path("replay-out/report.json").exists()
    done = run_replay("verify", file, "--resume", "--jobs", 2)
    assert done.returncode == 1
    assert 3 <= int(re.fullmatch(r"Resumed: (\d+) of 30 results were kept.\n", done.stderr)[1]) < 30
    assert outputs("replay-out") == outputs("whole")


def test_a_kept_result_is_not_replayed_and_only_resume_keeps_one(finished):
    JOURNAL.write_text(JOURNAL.read_text().replace('"reason":"', '"reason":"Kept. '))
    reasons = [
        replay.verify("a.hdf5", out="out", resume=resume).episodes[0].reason
        for resume in (True, False)
    ]
    assert [reason.startswith("Kept.") for reason in reasons] == [True, False]


@pytest.mark.parametrize("column", ["actions", "states", "obs/robot0_eef_pos"])
@pytest.mark.sweep
def test_only_a_changed_episode_is_redone_even_if_the_file_looks_the_same(
    finished, resumed, column
):
    before = Path("a.hdf5").stat()
    with h5py.File("a.hdf5", "a") as file:
        file["data/demo_1"][column][10, 1] += 0.5
    os.utime("a.hdf5", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert resumed() == 2
    assert [own["verdict"] for own in stored("out")["episodes"]][1] == "mismatched"


@pytest.mark.slow
def test_a_changed_scene_is_redone(finished, resumed):
    with h5py.File("a.hdf5", "a") as file:
        attributes = file["data/demo_2"].attrs
        attributes["model_file"] = attributes["model_file"].replace('damping="0.1"', 'damping="9"')
    assert resumed() == 2


@pytest.mark.slow
def test_a_changed_convention_or_option_is_redone(finished, resumed):
    assert resumed(config=convention("[tolerances]\neef_position_mm = 1")) == 0
    assert resumed(config=convention("# A remark.\n[tolerances]\neef_position_mm = 1")) == 3
    assert resumed(config=convention("[controller]\nkp = 50")) == 0
    assert resumed(config="convention.toml", open_loop_only=True) == 0


@pytest.mark.slow
def test_a_changed_environment_is_redone(data, resumed):
    shutil.copytree(ROOT / "envs/aloha-agilex", "robot")
    options = {"path": data / "robotwin", "env": "robot", "episodes": "0"}
    assert [resumed(**options), resumed(**options)] == [0, 1]
    for name, old, new in [("scene.xml", "</mujoco>", "</mujoco> "), ("env.toml", "1000", "900")]:
        file = Path("robot", name)
        file.write_text(file.read_text().replace(old, new))
        assert resumed(**options) == 0


def test_a_changed_mesh_is_redone(data, resumed):
    many_episodes(data, "a.hdf5", 1)
    Path("assets/deep").mkdir(parents=True)
    assert [resumed(assets="assets"), resumed(assets="assets")] == [0, 1]
    Path("assets/deep/mug.stl").write_text("solid")
    assert resumed(assets="assets") == 0


@pytest.mark.parametrize("package", ["replay-harness", "mujoco"])
@pytest.mark.slow
def test_another_version_is_redone(finished, resumed, monkeypatch, package):
    monkeypatch.setitem(software(), package, "99")
    assert resumed() == 0


def test_results_stay_when_files_come_and_a_download_completes(data, resumed):
    Path("tree").mkdir()
    whole = Path(many_episodes(data, "tree/b.hdf5", 2)).read_bytes()
    Path("tree/c.hdf5").write_bytes(whole[:1000])
    assert replay.verify("tree", out="out").exit_code == 2
    for name in "ac":
        Path(f"tree/{name}.hdf5").write_bytes(whole)
    assert resumed("tree") == 2
    assert [own["position"] for own in stored("out")["episodes"]] == list(range(6))


def test_a_run_of_a_part_leaves_the_other_results(finished, resumed):
    replay.verify("a.hdf5", out="out", episodes="1")
    assert resumed() == 3
    assert len(JOURNAL.read_text().splitlines()) == 1 + 3


@pytest.mark.slow
def test_a_missing_video_is_drawn_and_one_that_is_there_is_kept(data, resumed):
    file = many_episodes(data, "a.hdf5", 2, faulty=[1])
    replay.verify(file, out="out")

    def video():
        return Path(replay.verify(file, out="out", resume=True, videos="failed").episodes[1].video)

    assert video().stat().st_mtime_ns == video().stat().st_mtime_ns
    video().unlink()
    assert video().is_file()
    assert resumed() == 2


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (lambda text: text[:-1], 2),
        (lambda text: text[:-99], 2),
        (lambda text: text.replace(b'"reproduced"', b'"fine"', 1), 2),
        (lambda text: text + b"\0\xff\n[]\n7\n{}\n", 3),
        (lambda text: text.replace(b'"schema": 1', b'"schema": 2'), 0),
        (lambda text: b"", 0),
    ],
    ids=["no line end", "cut short", "no verdict", "rubbish", "a later schema", "empty"],
)
@pytest.mark.sweep
def test_damaged_results_are_redone(finished, resumed, damage, kept):
    JOURNAL.write_bytes(damage(JOURNAL.read_bytes()))
    assert resumed() == kept


def test_two_runs_into_one_folder_keep_their_own_results(finished):
    entries = Dataset(Path("a.hdf5")).entries
    with open_journal(Path("out"), entries) as first:
        result = first[entries[0]].result
        with open_journal(Path("out"), entries) as second:
            for journal, note in ((first, "first"), (second, "second")):
                journal.add(entries[0], Outcome(result, note))
            assert [own[entries[0]].note for own in (first, second)] == ["first", "second"]


@pytest.mark.parametrize(
    ("limit_bytes", "unwritten"), [(10_000, "resume.jsonl"), (1_000_000, "report.html")]
)
@pytest.mark.slow
def test_a_full_disk_leaves_only_whole_files(data, resumed, limit_bytes, unwritten):
    replay.verify(many_episodes(data, "a.hdf5", 4))  # so that the caches are written

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))

    with started("-B", "-m", "replay", "verify", "a.hdf5", "--out", "out", preexec_fn=limit) as run:
        _, said = run.communicate()
    assert run.returncode == 2
    assert said.startswith(f"replay: Cannot write out/{unwritten}: File too large.")
    assert {file.name for file in Path("out").iterdir()} <= {
        JOURNAL.name,
        "report.json",
        "keep.txt",
    }
    lines = [json.loads(line) for line in JOURNAL.read_text().splitlines()]
    assert resumed() == len(lines) - 1 > 0


def test_a_copied_dataset_keeps_its_results(finished, resumed):
    Path("scratch").mkdir()
    assert resumed(Path(shutil.copy("a.hdf5", "scratch")).absolute()) == 3


def test_a_failed_run_leaves_no_earlier_report_to_pass_for_its_own(finished, resumed):
    replay.verify("a.hdf5", out="out", junit="out/results.xml", resume=True)
    with pytest.raises(replay.ReplayError):
        replay.verify("mistyped.hdf5", out="out", junit="out/results.xml")
    assert [*Path("out").iterdir()] == [JOURNAL]
    assert resumed() == 3


def test_a_mesh_that_is_edited_between_two_calls_is_loaded_again(data):
    name = "robosuite/models/assets/grippers/meshes/panda_gripper/hand.stl"
    (mesh := Path("assets", name)).parent.mkdir(parents=True)
    stl = bytearray((package_dir("robosuite").parent / name).read_bytes())
    corners = np.ndarray(((len(stl) - 84) // 50, 9), "<f4", stl, 96, (50, 4))
    verdicts = []
    for factor in (1, 3):
        corners *= factor
        mesh.write_bytes(stl)
        os.utime(mesh, (factor, factor))  # MuJoCo's own cache goes by whole seconds
        report = replay.verify(data / "robosuite/lift-ph.hdf5", assets="assets", episodes="0")
        verdicts.append(report.episodes[0].verdict)
    assert verdicts == ["reproduced", "mismatched"]


@pytest.mark.slow
def test_a_run_that_saves_its_fit_can_be_resumed(data):
    shutil.copytree(data / "lerobot/canonical80-v3.0", "mine", copy_function=shutil.copyfile)
    edit_json(Path("mine/meta/info.json"), robot_type="mine")
    options = {"out": "out", "save_env": "fit", "resume": True}
    assert replay.verify("mine", **options) == replay.verify("mine", **options)
    Path("fit/env.toml").write_text("# mine")
    with pytest.raises(replay.ReplayError, match="exists already"):
        replay.verify("mine", **options)


def test_junit_replaces_no_file_of_a_dataset(data):
    info = make(data, "lerobot v2").folder / "meta/info.json"
    with pytest.raises(replay.ReplayError, match="a file of it"):
        replay.verify("dataset", junit=info)
    assert json.loads(info.read_text())["fps"] == 50

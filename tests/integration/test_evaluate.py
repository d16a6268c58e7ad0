"""Rolling policies out from the starts of stock robosuite's recordings."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.stats import binomtest

import replay
from replay.report.success import TaskSuccess
from tests.helpers import call_replay, mentions
from tests.support import policies


@pytest.fixture
def module(monkeypatch, request):
    """Return a function that writes a user's module into the working folder, and gives its name."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    name = f"policy_{abs(hash(request.node.nodeid))}"

    def write(text):
        Path(f"{name}.py").write_text(text)
        return name

    yield write
    sys.modules.pop(name, None)


@pytest.mark.parametrize("chunk", [1, 8])
def test_the_recorded_actions_solve_it_and_idle_ones_do_not(stock, chunk):
    (played,) = replay.evaluate(stock("Lift"), policies.Recorded(chunk)).episodes
    (idle,) = replay.evaluate(stock("Lift"), policies.idle, horizon=100).episodes
    assert (played.ending, played.solved) == ("solved", True)
    assert (idle.ending, idle.solved, idle.steps) == ("horizon", False, 100)
    assert played.distance_mm < idle.distance_mm / 5


def test_the_policy_sees_what_stock_robosuite_logged(stock):
    policy = policies.Recorded()
    replay.evaluate(stock("Lift"), policy, horizon=30)
    with h5py.File(stock("Lift")) as file:
        logged = file["data/demo_0/obs"]
        assert {*logged} - {*policy.observations[0]} == {"robot0_joint_acc", "robot0_proprio-state"}
        for name in policy.observations[0]:
            seen = np.array([each[name] for each in policy.observations])
            np.testing.assert_allclose(seen, logged[name][:30], atol=2e-5, err_msg=name)


@pytest.mark.slow
def test_a_policy_slower_than_the_demos_has_stock_robosuites_result(stock):
    path = stock("Lift", episodes=3)
    report = replay.evaluate(path, policies.ScriptedLift())
    expected = policies.stock_rollouts(policies.stock_env(path), path, policies.ScriptedLift(), 400)
    assert report.solved == 3 and min(expected) > 70
    assert [episode.steps for episode in report.episodes] == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return o['eef']", "The policy raised KeyError: 'eef', at line 2 of"),
        ("raise SystemExit(1)", "The policy raised SystemExit"),
        ("return [0, 0]", "returned the shape (2,). An action has 7 numbers"),
        ("return None", "returned a NoneType"),
        ("return [float('nan')] * 7", "NaN"),
    ],
)
def test_a_policys_failure_is_shown_as_its_own(stock, module, body, words):
    name = module(f"def act(o):\n    {body}\n")
    done = call_replay("evaluate", stock("Lift"), "--policy", f"{name}:act")
    assert done.returncode == 2 and words in done.stdout
    assert "internal" not in done.stdout and "Traceback" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("{}:atc", "Did you mean 'act'"),
        ("{}", "MODULE:NAME"),
        ("absent:act", "ModuleNotFoundError"),
    ],
)
def test_a_policy_that_is_not_found(stock, module, policy, words):
    name = module("def act(o): ...")
    done = call_replay("evaluate", stock("Lift"), "--policy", policy.format(name))
    assert done.returncode == 2 and words in done.stderr


def test_the_command_resets_resumes_and_exits_with_0_when_none_is_solved(stock, module):
    name = module("def reset(): print(1, file=open('resets', 'a'))\ndef act(o): return [0] * 7\n")
    command = "evaluate", stock("Lift"), "--policy", f"{name}.py:act", "--out", "out", "--resume"
    for horizon, resets in ((5, 1), (5, 1), (6, 2)):
        done = call_replay(*command, "--horizon", horizon)
        assert done.returncode == 0 and "solved 0 of 1" in done.stdout
        assert Path("resets").read_text().count("1") == resets
    assert json.loads(Path("out/report.json").read_text())["episodes"][0]["steps"] == 6


@pytest.mark.slow
def test_without_a_rule_it_says_so_and_takes_one(stock):
    path, policy = stock("TwoArmLift", robots=["Panda", "Sawyer"]), policies.Recorded()
    report = replay.evaluate(path, policy, horizon=20)
    assert "No success rule is known" in report.headline and report.episodes[0].solved is None
    ruled = replay.evaluate(path, policy, success=lambda s: s["robot0_eef_position_m"][2] < 0.95)
    assert ruled.solved == 1 and 0 < ruled.episodes[0].steps < 70


@pytest.mark.slow
def test_workers_and_a_sample(stock):
    path, name = stock("Lift", episodes=3), "tests.support.policies:Recorded"
    here, apart = (replay.evaluate(path, name, jobs=jobs, sample=2) for jobs in (1, 2))
    assert here.episodes == apart.episodes and len(here.episodes) == 2
    with pytest.raises(replay.ReplayError, match="cannot be sent to a worker"):
        replay.evaluate(path, lambda _: 0, jobs=2)


@pytest.mark.slow
def test_a_camera_of_the_model_the_video_and_the_page(stock, visit):
    policy = policies.Recorded()
    options = {"cameras": "agentview:64x48", "videos": "failed", "out": "out"}
    report = replay.evaluate(stock("Lift"), policy, horizon=4, **options)
    assert policy.observations[0]["agentview_image"].shape == (48, 64, 3)
    assert mentions(report.notes, "robot0_joint_acc")
    page = visit()
    assert "solved 0 of 1" in page.inner_text("h1")
    assert Path("out", page.get_attribute("video", "src")).samefile(report.episodes[0].video)
    with pytest.raises(replay.ReplayError, match="Did you mean 'agentview'"):
        replay.evaluate(stock("Lift"), policy, cameras="agentveiw")


@pytest.mark.parametrize(("solved", "episodes"), [(0, 7), (3, 10), (50, 50)])
def test_the_interval_is_wilsons(solved, episodes):
    own = TaskSuccess.of("lift", solved, episodes)
    expected = binomtest(solved, episodes).proportion_ci(method="wilson")
    assert (own.low, own.high) == pytest.approx(expected, abs=1e-4)


def test_verify_gives_the_success_by_task(stock, visit):
    done = call_replay("verify", stock("Lift"), "--out", "out")
    figures = "lift: solved 1 of 1 (100%; 95% interval 21% to 100%)"
    assert figures in done.stdout and figures in visit().inner_text("#success")


def test_policy_files_of_one_name_are_told_apart(stock):
    for run in ("first", "second"):
        Path(run).mkdir()
        Path(run, "pi0.5.py").write_text(
            f"def act(observation):\n    return observation['{run}']\n"
        )
        (rollout,) = replay.evaluate(stock("Lift"), f"{run}/pi0.5.py:act").episodes
        assert f"KeyError: '{run}'" in rollout.reason and "robot0_eef_pos" in rollout.reason
    with pytest.raises(replay.ReplayError, match=r"third/pi0\.5\.py does not exist"):
        replay.evaluate(stock("Lift"), "third/pi0.5.py:act")


def test_an_error_of_the_success_function_is_not_the_policys(stock):
    with pytest.raises(replay.ReplayError, match="The success function raised KeyError"):
        replay.evaluate(stock("Lift"), lambda _: np.zeros(7), success=lambda state: state["no"])

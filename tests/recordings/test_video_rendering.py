"""`render`, the demo style, the robots' visuals, and reading logged videos."""

import subprocess
from contextlib import closing
from pathlib import Path

import h5py
import mujoco
import numpy as np
import pytest

import replay
from replay.backends.environments import find_environment
from replay.backends.registry import make_visual_scene
from replay.backends.robosuite.scene import load_spec
from replay.backends.servo import task_simulation
from replay.pipeline.render import render
from replay.video.renderer import Renderer, points_of_interest_m
from tests.helpers import first_episode
from tests.support.videos import decoded, is_near, robotwin_columns

SMALL = {"style": "demo", "size": (128, 96)}


@pytest.fixture
def episodes(data):
    """Of 5 and 3 rows, with a damaged one between them."""
    Path("set").mkdir()
    for index, rows in enumerate([slice(10, 50, 8), slice(4), slice(10, 34, 8)]):
        columns = robotwin_columns(data, rows)
        columns["action"][:-1] = columns["joint_action/vector"][1:]
        columns["action"][1] *= np.nan if index == 1 else 1
        with h5py.File(f"set/episode{index}.hdf5", "w") as file:
            file.update(columns)
    return Path("set")


@pytest.mark.slow
def test_a_damaged_episode_does_not_stop_the_others(episodes):
    with pytest.warns(UserWarning, match="episode1 was not drawn.*NaN"):
        files = render(episodes, out="out", speed=2)
    assert files == [Path("out/videos/0000-episode0.mp4"), Path("out/videos/0002-episode2.mp4")]
    frames, stated = decoded(files[0])
    assert (len(frames), stated["fps"]) == (5, pytest.approx(33.33, abs=0.01))
    with pytest.raises(replay.ReplayError, match="NaN"):
        render(episodes, episodes="1")


def test_cameras_stand_side_by_side_and_slow_motion_fills_in_frames(episodes):
    (file,) = render(episodes, episodes="0", cameras=["auto", "head_camera"], speed=0.5, **SMALL)
    frames, stated = decoded(file)
    # The third is the logged camera, since the replay lacks the objects.
    assert (frames.shape, stated["fps"]) == ((9, 96, 384, 3), pytest.approx(16.67, abs=0.01))
    assert is_near(frames[0, :, :128], frames[0, :, 128:256], 30).mean() < 0.7
    assert all(not is_near(frames[5], frames[row], 40).all() for row in (4, 6))


@pytest.mark.slow
def test_logged_states_ignore_the_actions(episodes):
    def last_frame(source):
        return decoded(render(episodes, episodes="0", source=source, **SMALL)[0])[0][-1]

    before = last_frame("states")
    with h5py.File(episodes / "episode0.hdf5", "r+") as file:
        file["action"][:, 7] += 0.8
    assert is_near(last_frame("states"), before, 30).all()
    assert is_near(last_frame("actions"), before, 30).mean() < 0.95


@pytest.mark.slow
def test_in_a_grid_a_short_episode_waits_for_the_longest(episodes):
    with pytest.warns(UserWarning, match="episode1"):
        (file,) = render(episodes, grid=True, source="states", **SMALL)
    frames, stated = decoded(file)
    assert (file.name, frames.shape, stated["fps"]) == ("0000-grid.mp4", (7, 96, 256, 3), 25)
    is_still = is_near(frames[3], frames[6], 40)
    assert is_still[:, 128:].all()
    assert not is_still[:, :128].all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"style": "dmeo"}, "Did you mean 'demo'"),
        ({"style": "demo", "source": "state"}, "Did you mean 'states'"),
        ({"speed": 0}, "speed is from"),
        ({"speed": float("nan")}, "speed is from"),
        ({"size": (320, 240)}, "from 640x480"),
        ({"size": "640x480"}, "size is an even"),
        ({"style": "demo", "size": (101, 100)}, "size is an even"),
        ({"style": "demo", "size": (3000, 100), "grid": True}, "12000 pixels"),
        ({"cameras": 3}, "cameras is a name"),
        ({"cameras": ["a", "b"]}, "needs the style 'demo'"),
        ({"grid": True}, "needs the style 'demo'"),
        ({"source": "states"}, "needs the style 'demo'"),
        ({"cameras": "head_camer"}, "Did you mean 'head_camera'"),
        (SMALL | {"cameras": "head_camer"}, "Did you mean 'head_camera'"),
        ({"out": "set/episode0.hdf5"}, "not a writable folder"),
    ],
)
def test_a_wrong_option_is_named(episodes, options, words):
    with pytest.raises(replay.ReplayError, match=words):
        render(episodes, episodes="0", **options)
    assert not Path("videos").exists()


def test_an_old_panda_gets_todays_looks_and_keeps_its_physics(data):
    setup = first_episode(data / "robosuite/lift-ph.hdf5").setup
    stage = make_visual_scene(setup)
    model, plain = stage.model, load_spec(setup.model_xml, (), visuals=False).compile()
    for link in range(8):
        own = model.geom_bodyid == model.body(f"robot0_link{link}").id
        shown = own & np.isin(model.geom_group, stage.geom_groups)
        assert not model.geom_contype[shown].any()
        assert model.mesh_facenum[model.geom_dataid[shown]].sum() > 5000
    np.testing.assert_allclose(
        model.body_mass[model.body_weldid > 0], plain.body_mass[plain.body_weldid > 0], atol=1e-6
    )


@pytest.mark.parametrize("name", ["piper", "franka-panda", "ARX-X5", "ur5-wsg"])
def test_stand_in_fingers_hold_on_to_the_hand(data, name):
    setup, simulator = task_simulation.build(
        find_environment(data / "robots/robotwin" / name), None
    )
    model, arm = make_visual_scene(setup).model, simulator.layout.arms[0]
    state = mujoco.MjData(model)
    state.qpos = simulator.qpos_at(task_simulation.home_action(setup.environment)[None])[0]
    mujoco.mj_kinematics(model, state)
    for body in model.jnt_bodyid[arm.fingers]:
        (finger,) = np.flatnonzero(model.geom_bodyid == body)
        hand = np.flatnonzero(
            model.body_weldid[model.geom_bodyid] == model.body_weldid[arm.hand_body]
        )
        assert min(mujoco.mj_geomDistance(model, state, finger, g, 1, None) for g in hand) <= 0
        assert 2 * model.geom_size[finger, 1] > 0.05


@pytest.mark.slow
def test_aloha_is_bright_but_its_own_camera_sees_what_the_recorder_saw(data):
    episode = first_episode(data / "lerobot/aloha-v3.0")
    replayer = replay.make_env(episode).replayer_for(episode)
    states = replayer.log.states
    with closing(Renderer(replayer.episode.setup, points_of_interest_m(states))) as renderer:
        assert renderer.draw(states.qpos[0]).mean() > 120
        renderer.look_through("top")
        assert is_near(renderer.draw(states.qpos[0]), episode.image("top", 0), 40).mean() > 0.95


@pytest.mark.parametrize(("position", "start"), [("0", 0), ("1", 143)])
@pytest.mark.slow
def test_frames_that_are_read_in_order_share_one_decoder(data, monkeypatch, position, start):
    folder = data / "lerobot/canonical80-v3.0"
    expected = decoded(next(folder.glob("videos/*/*/*.mp4")))[0][start:]
    episode, started, popen = first_episode(folder, episodes=position), [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(a) or popen(*a, **k))
    for row in [*range(60), 59, *range(62, 143, 3)]:
        np.testing.assert_array_equal(episode.image("primary", row), expected[row])
    assert len(started) == 1
    for row in (7, 100, 0):
        np.testing.assert_array_equal(episode.image("primary", row), expected[row])

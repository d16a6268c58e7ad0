"""A user's own URDF or MJCF with an `env.toml`, and the servo's equations."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import replay
from replay.backends.environments import find_environment
from replay.backends.servo import task_simulation
from tests.helpers import convention, first, mentions
from tests.support import joint_faults as faults
from tests.support.aloha_recorder import write

MJCF = """<mujoco><compiler angle="radian"/><option integrator="implicitfast"/>
<asset>{asset}</asset><worldbody>
<geom type="plane" size="1 1 1"/>
<body name="puck" pos="0.3 0.3 0.025"><freejoint/><geom type="box" size=".02 .02 .02"/></body>
<body name="upper" pos="0 0 0.5"><joint name="shoulder" axis="0 1 0"/>
  <geom type="capsule" size=".02" fromto="0 0 0 .3 0 0"/>{geom}
  <body name="fore" pos=".3 0 0"><joint name="elbow" axis="0 0 1"/>
    <geom type="capsule" size=".02" fromto=".05 0 0 .2 0 0"/></body></body></worldbody>
<actuator><position joint="elbow" kp="20" kv="2"/><position joint="shoulder" kp="90" kv="5"/>
</actuator></mujoco>"""
URDF = """<robot name="pendulum"><link name="base"/><link name="fore"/>
<link name="upper"><inertial><origin xyz="0.2 0 0"/><mass value="2"/>
  <inertia ixx="0.01" iyy="0.01" izz="0.01"/></inertial></link>
<joint name="shoulder" type="continuous"><parent link="base"/><child link="upper"/>
  <axis xyz="0 1 0"/></joint>
<joint name="elbow" type="continuous"><parent link="upper"/><child link="fore"/>
  <axis xyz="0 0 1"/></joint></robot>"""
ENV = """version = 1
model = "{model}"
rate_hz = 20
{more}
[arms.arm]
joints = ["shoulder", "elbow"]
tool = {{ body = "fore", position_m = [0.2, 0, 0] }}
"""
COLUMNS = """[columns]
actions = "command"
[observations]
q = { kind = "joints", of = "arm" }
puck = { kind = "pose", of = "puck" }"""


def folder(more="", model=None, name="model.xml", env=ENV):
    Path("robot").mkdir(exist_ok=True)
    Path("robot", name).write_text(model or MJCF.format(asset="", geom=""))
    Path("robot/env.toml").write_text(env.format(model=name, more=more))
    return "robot"


@pytest.fixture(scope="module")
def columns():
    model = mujoco.MjModel.from_xml_string(MJCF.format(asset="", geom=""))
    data, rows = mujoco.MjData(model), []
    commands = np.sin(np.outer(np.arange(60), (0.1, 0.17))) * (0.4, 1)
    for command in commands:
        rows.append(data.qpos.copy())
        data.ctrl = command[::-1]
        mujoco.mj_step(model, data, 25)
    return {"command": commands, "q": np.array(rows)[:, 7:], "puck": np.array(rows)[:, :7]}


@pytest.mark.parametrize("engine", ["mujoco", "other"])
def test_an_mjcf_with_its_own_actuators_and_columns(columns, engine):
    options = {"env": folder(f'recorded_in = "{engine}"'), "config": convention(COLUMNS)}
    result = first(write("run.h5", columns), **options)
    assert result.verdict == "reproduced"
    assert result.open_loop["eef_position_mm"].max < 1e-3
    assert result.open_loop["object_position_mm"].max < 1e-3
    assert mentions(result.unchecked, "objects") == (engine == "other")
    late = columns | {"command": faults.late(columns["command"])}
    assert first(write("late.h5", late), **options).verdict == "mismatched"


def test_a_missing_mesh_is_dropped_only_if_nothing_hits_it(columns):
    asset = '<mesh name="cover" file="cover.stl"/>'
    for collides, verdict in ((0, "reproduced"), (1, "unverifiable")):
        geom = f'<geom type="mesh" mesh="cover" contype="{collides}" conaffinity="0"/>'
        env = folder('recorded_in = "mujoco"', MJCF.format(asset=asset, geom=geom))
        result = first(write("run.h5", columns), env=env, config=convention(COLUMNS))
        assert result.verdict == verdict
    assert "cover.stl" in result.reason


def test_unstable_physics_is_no_verdict_on_the_data(columns):
    model = MJCF.format(asset="", geom="").replace('kp="20" kv="2"', 'kp="1e9"')
    env = folder('recorded_in = "mujoco"', model)
    result = first(write("run.h5", columns), env=env, config=convention(COLUMNS))
    assert result.verdict == "unverifiable"
    assert "unstable" in result.reason


def trailing_rad(servo, speed_rad_s):
    """How far the shoulder settles behind a ramp of targets that ends at zero."""
    env = folder(f"[servo]\nkp = 400\nkv = 40\n{servo}", URDF, "arm.urdf")
    simulator = task_simulation.build(find_environment(env), None)[1]
    actions = np.outer(np.arange(-40, 1) / 20, (speed_rad_s, 0))
    simulator.reset(actions[0], np.zeros(2), actions[0])
    return -simulator.play(actions[1:]).qpos[-1, 0]


def test_each_setting_of_the_servo_does_what_its_equation_says():
    floating, linear = "gravity_compensation = true\n", 'interpolation = "linear"\n'
    assert trailing_rad("", 0) == pytest.approx(-2 * 9.81 * 0.2 / 400, rel=0.01)
    assert trailing_rad(floating, 0) == pytest.approx(0, abs=1e-9)
    assert trailing_rad(floating + linear, 0.5) == pytest.approx(0.5 * 40 / 400, rel=0.03)
    # A held target arrives at once, which is half a step of 0.05 s sooner on average.
    assert trailing_rad(floating, 0.5) == pytest.approx(0.5 * (0.1 - 0.025), rel=0.05)
    feedforward = floating + linear + "velocity_feedforward = true"
    assert trailing_rad(feedforward, 0.5) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": URDF, "name": "arm.urdf"}, "State kp and kv"),
        ({"model": URDF[:-30], "name": "arm.urdf"}, "not a valid URDF"),
        ({"model": "<mujoco><oops/></mujoco>"}, "valid MJCF"),
        ({"more": "[servo]\nkp = 10"}, "both kp and kv"),
        ({"more": "[servo]\nvelocity_feedforward = true"}, "needs interpolation"),
        ({"more": "rate = 5"}, "Did you mean 'rate_hz'"),
        ({"env": ENV.replace('"fore"', '"upper"')}, "'elbow' does not move the tool"),
        ({"env": ENV.replace('"fore"', '"for"')}, "Did you mean 'fore'"),
        ({"env": ENV.replace('"elbow"', '"shoulder"')}, "twice"),
        ({"env": ENV.partition("[arms")[0]}, "needs a robosuite_task, or"),
    ],
)
def test_mistakes_in_a_folder_are_named(columns, options, words):
    with pytest.raises(replay.ReplayError, match=words):
        replay.verify(write("run.h5", columns), env=folder(**options), config=convention(COLUMNS))


PLAIN = MJCF.format(asset="", geom="")


@pytest.mark.parametrize(
    "model",
    [
        PLAIN.replace(
            '<body name="upper"', '<body><freejoint/><geom size=".1"/><body name="upper"'
        ).replace("</worldbody>", "</body></worldbody>"),
        PLAIN.replace("<worldbody>", '<worldbody><camera mode="targetbody" target="puck"/>'),
        f'<!-- from <robot name="arm"> -->{PLAIN}',
    ],
)
def test_models_as_users_write_them(columns, model):
    path = write("run.h5", {name: columns[name] for name in ("command", "q")})
    env = folder(model=model) + "/env.toml"
    assert first(path, env=env, config=convention(COLUMNS)).verdict == "reproduced"


def test_a_urdf_with_namespaces_and_a_leading_blank_line():
    urdf = URDF.replace(
        'name="pendulum">', 'xmlns="http://www.ros.org"><gazebo><sensor:camera/></gazebo>'
    )
    env = folder("[servo]\nkp = 400\nkv = 40", f'\n<?xml version="1.0"?>{urdf}', "arm.urdf")
    assert task_simulation.build(find_environment(env), None)[1].layout.model.njnt == 2


def test_fingers_on_a_tendon_get_servos_of_their_own():
    finger = '<body><joint name="jaw" type="slide"/><geom size=".01" pos=".3 0 .1"/></body>'
    tendon = '<tendon><fixed name="t"><joint joint="jaw" coef="1"/></fixed></tendon>'
    tendon += '<actuator><motor tendon="t"/>'
    model = PLAIN.replace("</body></body>", f"{finger}</body></body>").replace("<actuator>", tendon)
    servo = "[servo]\ngripper_kp = 500\ngripper_kv = 20"
    env = folder(servo, model, env=ENV + "fingers.jaw = [0, 0.03]")
    simulator = task_simulation.build(find_environment(env), None)[1]
    qpos = simulator.play(np.tile([0, 0.5, 1], (40, 1))).qpos[-1]
    assert qpos[1:] == pytest.approx([0.5, 0.03], abs=0.002)

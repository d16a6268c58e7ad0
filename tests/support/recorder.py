"""Records demonstrations with stock robosuite, 1.4 or 1.5. It shares no code with the product."""

import json
import logging
import sys

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

logging.disable(logging.WARNING)
import robosuite  # noqa: E402

logging.disable(logging.NOTSET)
IS_COMPOSITE = robosuite.__version__ >= "1.5"
TARGET_SITES = {
    "Lift": ["cube_default_site"],
    "Stack": ["cubeA_default_site"],
    "PickPlaceCan": ["Can_default_site"],
    "PickPlace": ["Can_default_site"],
    "NutAssembly": ["SquareNut_handle_site"],
    "NutAssemblySquare": ["SquareNut_handle_site"],
    "NutAssemblyRound": ["RoundNut_handle_site"],
    "Door": ["Door_handle"],
    "ToolHang": ["tool_default_site"],
    "TwoArmLift": ["pot_handle0", "pot_handle1"],
    "TwoArmHandover": ["hammer_default_site"] * 2,
    "TwoArmTransport": ["payload_default_site", "trash_default_site"],
}


def controller_config(kind="OSC_POSE", **changes):
    if not IS_COMPOSITE:
        return robosuite.load_controller_config(default_controller=kind) | changes
    arm = robosuite.load_part_controller_config(default_controller=kind)
    arm |= {"gripper": {"type": "GRIP"}} | changes
    return {"type": "BASIC", "body_parts": {"right": arm, "left": dict(arm)}}


def make(task, robots=("Panda",), seed=0, **kwargs):
    np.random.seed(seed)
    kwargs |= {"seed": seed} if IS_COMPOSITE else {}
    return robosuite.make(
        task,
        robots=list(robots),
        has_offscreen_renderer=False,
        use_camera_obs=False,
        ignore_done=True,
        **json.loads(json.dumps(kwargs)),  # robosuite writes into the config that it is given
    )


def arm_controller(robot):
    return robot.part_controllers["right"] if IS_COMPOSITE else robot.controller


def osc_action(env, index, phase, wobble):
    """Reach the object, close on it, carry it about, and drop it."""
    robot = env.robots[index]
    controller, data = arm_controller(robot), env.sim.data
    site = robot.eef_site_id["right"] if IS_COMPOSITE else robot.eef_site_id
    tool, axes = data.site_xpos[site], data.site_xmat[site].reshape(3, 3)
    targets = TARGET_SITES.get(type(env).__name__)
    target = data.get_site_xpos(targets[index]) if targets else np.array([0, 0, 0.9])
    if phase < 0.55:
        above = np.array([0, 0, 0.1 if phase < 0.25 else 0.005])
        move = np.clip((target + above - tool) * 15, -0.9, 0.9) + 0.03 * wobble[:3]
    else:
        move = np.array([0, 0, 0.35 if phase < 0.75 else 0]) + 0.25 * wobble[:3]
    turn = 0.04 * wobble[3:] * (phase % 0.2 < 0.12)  # exact zeros, on which the eras differ
    grip = (
        [1.0 if 0.45 < phase < 0.88 else -1.0] if robot.action_dim > controller.control_dim else []
    )

    origin, to_world = np.zeros(3), np.eye(3)
    if getattr(controller, "input_ref_frame", "world") == "base":
        origin, to_world = controller.origin_pos, controller.origin_ori
    if getattr(controller, "input_type", "") == "absolute" or not getattr(
        controller, "use_delta", 1
    ):
        goal = Rotation.from_rotvec(0.5 * turn) * Rotation.from_matrix(axes)
        move = tool + 0.05 * move - origin
        turn = (Rotation.from_matrix(to_world.T) * goal).as_rotvec()
    pose = [*(to_world.T @ move), *turn][: 6 if controller.use_ori else 3]
    gains = [120 + 30 * wobble[0]] * (controller.control_dim - len(pose))
    return [*gains, *pose, *grip]


def choose_action(env, phase, rng_phases):
    wobble = np.sin(rng_phases + phase * np.arange(7, 7 + len(rng_phases)))
    single = all(len(getattr(robot, "arms", "x")) == 1 for robot in env.robots)
    if single and "OSC" in arm_controller(env.robots[0]).name and env.action_dim != 12:
        parts = [osc_action(env, i, phase, wobble[6 * i :][:6]) for i in range(len(env.robots))]
        return np.concatenate(parts)
    return 0.3 * wobble[: env.action_dim]


def start_episode(env, start):
    """The ways in which recorders begin, each of which leaves other hidden state behind."""
    observation = env.reset()
    xml, state = env.sim.model.get_xml(), env.sim.get_state().flatten()
    if start in ("reset", "forced at each step"):
        return xml, observation
    if start == "settled":
        for _ in range(7):
            action = choose_action(env, 0.0, np.zeros(40))
            observation, *_ = env.step(action.copy())
        return xml, observation
    if start == "other-reset":
        env.hard_reset = False
        env.reset()
    else:
        env.reset_from_xml_string(xml)
    env.sim.reset()
    env.sim.set_state_from_flattened(state)
    env.sim.forward()
    if start != "forced":  # without this, every later sample comes a physics step early
        for observable in env._observables.values():
            observable.reset()
    return xml, env._get_observations(force_update=True)


def record(
    path,
    task,
    robots=("Panda",),
    steps=70,
    episodes=1,
    start="xml",
    seed=0,
    rough=False,
    nominal_rad=None,
    **kwargs,
):
    """`rough` adds a strong tremor, and in half the episodes presses down after the grasp."""
    env = make(task, robots, seed, **kwargs)
    rng = np.random.default_rng(seed)
    if nominal_rad:
        env.hard_reset, env.robots[0].init_qpos = False, np.array(nominal_rad)
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps(
            {
                "env_name": task,
                "env_version": robosuite.__version__,
                "type": 1,
                "env_kwargs": {"robots": list(robots), "control_freq": 20, **kwargs},
            }
        )
        for number in range(episodes):
            xml, observation = start_episode(env, start)
            phases, rows = rng.uniform(0, 6, 40), []
            tremor = 0
            for step in range(steps):
                action = choose_action(env, step / steps, phases)
                if start == "forced at each step":
                    observation = env._get_observations(force_update=True)
                if rough:
                    tremor = 0.7 * tremor + rng.normal(0, 0.09 * phases[0], len(action))
                    action[2] -= 0.7 * (phases[1] > 3 and step > 0.55 * steps)
                    action = np.clip(action + tremor, -1, 1)
                row = {
                    f"obs/{k.replace('object-state', 'object')}": v for k, v in observation.items()
                }
                row |= {"states": env.sim.get_state().flatten(), "actions": action}
                observation, row["rewards"], *_ = env.step(action.copy())
                rows.append(row)
            demo = data.create_group(f"demo_{number}")
            demo.attrs["model_file"] = xml
            for key in rows[0]:
                demo[key] = np.array([row[key] for row in rows], dtype=float)
    env.close()
    return path


if __name__ == "__main__":
    for job in json.loads(sys.argv[1]):
        kind = job.pop("controller", {})
        record(controller_configs=controller_config(**kind), **job)

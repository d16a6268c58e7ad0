"""Draws the parameters of each planted fault at random, for the diagnosis benchmark."""

import numpy as np
from scipy.spatial.transform import Rotation

from tests.support import converter_faults as c
from tests.support import planting as p

# A third of the recordings, from every level of evidence. Keep them for the manual's figures.
ASIDE = [
    "lift-mh",
    "rlds-sac",
    "can-1.4",
    "popcorn",
    "libero-openpi",
    "aloha-human",
    "canonical80",
    "g1",
]
GROUPS = {"aside": ASIDE, "tuned": [name for name in p.RECORDINGS if name not in ASIDE]}


def _one_of(random, options):
    return options[random.integers(len(options))]


def _moving_columns(log):
    """Return the arms' action columns that vary in some episode."""
    spread = np.max([np.ptp(log.actions(columns), axis=0) for columns in log.episodes], axis=0)
    return [index for index in log.arm_columns if spread[index] > 0.1]


def _turn(random):
    if random.random() < 0.7:
        return p.yaw(random.choice([90, -90, random.uniform(10, 170), -random.uniform(10, 170)]))
    return Rotation.random(random_state=random)


def _start_state(log, random):
    p.needs(not log.is_real)
    offsets = []
    for columns in log.episodes:
        amounts = random.choice([-1, 1], 6) * random.uniform(0.03, 0.1, 6)
        if "states" in columns:
            of_cube = random.random() < 0.5 and log.name.startswith("lift")
            offsets.append(("states", 10 if of_cube else 1, amounts[:2]))
        elif "observation/Can_pos" in columns:
            offsets.append(("observation/Can_pos", 0, amounts[:2]))
        elif "obs/robot0_eef_pos" in columns:
            offsets.append(("obs/robot0_eef_pos", 0, amounts[:3]))
        elif "endpose/left_endpose" in columns:
            offsets.append(("endpose/left_endpose", 0, amounts[:3]))
        else:
            name = "observations/qpos" if "aloha-" in log.name else "observation.state"
            offsets.append((name, 0, amounts[: 3 if log.is_osc else 6]))
    return {"offsets": offsets}


def _joint_deltas(log, random):
    from_state = log.name != "robotwin-stock" and random.random() < 0.7
    return {"from_state": from_state, "with_grippers": random.random() >= 0.7 and from_state}


def _action_frame(log, random):
    return {"turn": "tool" if log.has("eef_quat") and random.random() < 0.3 else _turn(random)}


def _observation_frame(log, random):
    turn, origin_m = _turn(random), random.uniform(-0.7, 0.7, 3)
    if random.random() < 0.3:
        turn = Rotation.identity()
    if log.has("endpose") and random.random() >= 0.7:
        return {"at_grasp": True}
    return {"turn": turn, "origin_m": origin_m}


def _euler_actions(log, random):
    axes = _one_of(random, ["xyz", "XYZ", "zyx"])
    is_quaternion = random.random() < 0.3 and not log.name.startswith("rlds")
    return {"axes": "quaternion" if is_quaternion else axes}


def _observed_rotations(log, random):
    if log.is_osc:
        return {"encoding": _one_of(random, ["axis-angle", "euler", "inverse"])}
    return {"encoding": "transposed" if log.name == "canonical80" else "euler"}


def _quaternion_order(log, random):
    return {} if log.has("endpose") else {"with_objects": _one_of(random, [False, True])}


def _gripper(log, random):
    if log.name == "libero-groot":  # which opens at 1 and closes at 0
        options = [(-1, 1), (-2, 1)]
    elif log.is_osc:
        options = [(-1, 0), (-0.5, 0.5), (0.5, 0.5)]
    elif log.name == "robotwin-stock":  # no finger is measured, so only the range can show
        options = [(2, -1), (100, 0)]
    else:
        options = [(-1, 1), (2, -1), (100, 0), (-2, 1)]
    scale, offset = _one_of(random, options)
    return {"scale": scale, "offset": offset}


def _axis_sign(log, random):
    if not (moving := _moving_columns(log)):
        raise p.DoesNotApply
    count = min(random.choice([1, 1, 2]), len(moving))
    return {"indices": random.choice(moving, count, replace=False)}


def _action_units(log, random):
    options = ["metres and radians", "millimetres and degrees", "degrees"]
    return {"units": _one_of(random, options) if log.is_osc else "degrees"}


def _observation_units(log, random):
    per_metre = _one_of(random, [1000, 100])
    if log.is_osc or log.has("endpose"):
        return {"per_metre": per_metre}
    return {"with_actions": random.random() < 0.5}


def _scaled(log, random):
    factor = random.choice([random.uniform(0.3, 0.92), random.uniform(1.08, 2.5)])
    parts = ["arms", "all", "positions"] if log.is_osc else ["arms", "all"]
    return {"factor": factor, "part": _one_of(random, parts)}


def _normalized(log, random):
    to = _one_of(random, ["z-scores", "-1 to 1", "0 to 1", "quantiles"])
    return {"to": to, "with_grippers": random.random() >= 0.5}


def _column_order(log, random):
    order, moving = np.arange(log.width), _moving_columns(log)
    if len(moving) < 2:
        raise p.DoesNotApply
    option = 0 if log.is_real else random.integers(3)
    if option == 0:
        pair = random.choice(moving, 2, replace=False)
        order[pair] = pair[::-1]
    elif option == 1:  # each gripper first
        order = np.roll(order.reshape(-1, 7), 1, axis=1).ravel()
    else:  # the arms swapped, or the rotation first
        order = np.roll(order, 7) if log.width == 14 else order[[3, 4, 5, 0, 1, 2, 6]]
    return {"order": order}


def _gains_misstated(log, random):
    if random.random() < 0.6:
        factor = random.choice([random.uniform(0.3, 0.8), random.uniform(1.3, 2.5)])
        return {"kp": round(150 * factor)}
    ratio = random.choice([random.uniform(0.4, 0.8), random.uniform(1.3, 2)])
    return {"damping_ratio": round(ratio, 2)}


def _rows_dropped(log, random):
    """Prefer the rows in which the arm moves fast."""
    rows = []
    for columns in log.episodes:
        actions = log.actions(columns)[:, log.arm_columns]
        speeds = np.abs(actions if log.is_osc else np.gradient(actions, axis=0)).max(axis=1)[4:-4]
        count = max(1, round(len(actions) * random.uniform(0.01, 0.05)))
        if speeds.any():
            chances = speeds / speeds.sum()
            rows.append(4 + random.choice(len(speeds), count, replace=False, p=chances))
        else:
            rows.append([])
    return {"rows": rows}


def _smooth_noise(log, random):
    shape = (3, log.width)
    waves = [(random.uniform(2, 25, shape), random.uniform(0, 7, shape)) for _ in log.episodes]
    return {"waves": waves}


# For each fault, what draws its parameters. The order is that in which a converter would make them.
DRAWS = {
    p.start_state: _start_state,
    p.absolute_poses: lambda *_: {},
    p.joint_deltas: _joint_deltas,
    p.action_frame: _action_frame,
    p.observation_frame: _observation_frame,
    p.euler_actions: _euler_actions,
    p.observed_rotations: _observed_rotations,
    p.quaternion_order: _quaternion_order,
    p.gripper: _gripper,
    p.axis_sign: _axis_sign,
    p.action_units: _action_units,
    p.observation_units: _observation_units,
    p.scaled: _scaled,
    p.clipped: lambda _, random: {"share": random.uniform(0.02, 0.04)},
    p.normalized: _normalized,
    p.column_order: _column_order,
    p.actions_shifted: lambda _, random: {"steps": _one_of(random, [1, 1, -1, -1, 2, -2, 3])},
    p.observations_shifted: lambda _, random: {"steps": _one_of(random, [1, -1, 2])},
    p.rate_misstated: lambda _, random: {"rate_hz": _one_of(random, [10, 25, 40, 100])},
    p.gains_misstated: _gains_misstated,
    p.rows_dropped: _rows_dropped,
    p.subsampled: lambda _, random: {"stride": _one_of(random, [2, 2, 3])},
    p.smooth_noise: _smooth_noise,
    p.other_episodes: lambda *_: {},
}


def _some_deltas(log, random):
    masks = [range(6), range(7, 13), [*range(6), *range(8, 14)], range(12), range(7)]
    return {"indices": list(_one_of(random, masks))}


def _curved_gripper(log, random):
    low, high = _one_of(random, [(0, 1), (random.uniform(-1, 0.3), random.uniform(1.2, 1.7))])
    return {"power": random.choice([-1, 1]) * random.uniform(1, 2.5), "low": low, "high": high}


def _smoothed(log, random):
    how = _one_of(random, ["centred", "trailing", "exponential"])
    return {"how": how, "rows": _one_of(random, [3, 5, 7, 9])}


# The mistakes that release 0.1.0 had no name for.
NEW_DRAWS = {
    c.delta_taken_twice: lambda _, random: {"with_rotation": random.random() < 0.7},
    c.some_deltas: _some_deltas,
    c.chunk_deltas: lambda _, random: {"every": random.integers(4, 51)},
    c.states_as_actions: lambda _, random: {"rows_on": random.integers(2)},
    c.state_differences: lambda _, random: {"is_normalised": random.random() < 0.5},
    c.smoothed: _smoothed,
    c.held_observations: lambda _, random: {"every": random.integers(2, 11)},
    c.one_arm_shifted: lambda _, random: {
        "arm": random.integers(2),
        "steps": _one_of(random, [1, -1, 2, -2, 3, -3]),
    },
    c.curved_gripper: _curved_gripper,
    c.binarised_gripper: lambda _, random: {"threshold": random.uniform(0.3, 0.7)},
    c.joints_negated_throughout: lambda _, random: {"joints": _one_of(random, [[1, 2], [1], [4]])},
    c.rows_in_text_order: lambda *_: {},
    c.rows_shuffled: lambda _, random: {"seed": random.integers(1000)},
    c.idle_actions_filtered: lambda *_: {},
}


def plant_at_random(data, name, faults, seed, target):
    """Write a copy of the recording with the faults, whose parameters the seed decides."""
    log, random = p.load(data, name), np.random.default_rng(seed)
    for fault in faults:
        fault(**(DRAWS | NEW_DRAWS)[fault](log, random)).apply(log)
    return p.save(log, data, target)


def can_pair(first, second):
    """Return whether the second fault can follow the first, and both still be told apart."""
    kinds, pair = {first.kind, second.kind}, {first, second}
    if first.is_lossy or second.is_lossy:
        return False
    if len(kinds) == 1 or kinds <= {"scale", "units", "normalized"}:
        return False  # two linear maps make one
    return pair not in (
        {p.normalized, p.gripper},
        # In these, one fault reads a column whose form or width the other has changed.
        {p.euler_actions, p.absolute_poses},
        {p.observed_rotations, p.quaternion_order},
    )

"""More faults for `planting.plant`: mistakes that public converters and recorders have made."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import lfilter

from tests.support.planting import OSC_STEP, fault, needs, shifted, tool_of

_MEASURED = r"^(next_)?obs/|^observations/|^observation[./]|^endpose/.*endpose|^states$"


@fault("absolute_vs_delta")
def delta_taken_twice(log, with_rotation):
    needs(log.is_osc and log.width == 7)

    def change(actions, columns):
        position, hand = tool_of(columns)
        actions[:, :3] -= position
        actions[:, 3:6] -= columns["observation.state"][:, 3:6] if is_vector else hand.as_rotvec()
        return np.where(np.arange(7) < (6 if with_rotation else 3), actions, log.actions(columns))

    is_vector = log.has("observation.state")
    log.change_actions(change)


@fault("absolute_vs_delta")
def some_deltas(log, indices, every=1):
    """Subtract from some columns the state, or that at the start of each chunk."""
    needs(not log.is_osc and not log.is_real and log.name != "robotwin-stock")

    def change(actions, columns):
        starts = np.arange(len(actions)) // every * every
        actions[:, indices] -= log.state(columns)[starts][:, indices]
        return actions

    log.change_actions(change)


@fault("absolute_vs_delta")
def chunk_deltas(log, every):
    some_deltas(indices=log.arm_columns, every=every).apply(log)


@fault("copied_state", is_lossy=True)
def states_as_actions(log, rows_on):
    needs("aloha" in log.name)
    log.change_actions(lambda _, columns: shifted(log.state(columns), -rows_on))


@fault("copied_state", is_lossy=True)
def state_differences(log, is_normalised):
    needs(log.is_osc and log.width == 7)

    def change(actions, columns):
        position, hand = tool_of(columns)
        moves = np.c_[np.diff(position, axis=0), (hand[1:] * hand[:-1].inv()).as_rotvec()]
        actions[:, :6] = np.vstack([moves, moves[-1:]]) / (OSC_STEP if is_normalised else 1)
        return actions

    log.change_actions(change)


@fault("smoothed", is_lossy=True)
def smoothed(log, how, rows):
    """Take a "centred", a "trailing" or an "exponential" mean of the arms' actions."""
    needs(log.name != "robotwin-stock")

    def change(actions, _):
        arms, memory = actions[:, log.arm_columns], (rows - 1) / (rows + 1)
        if how == "exponential":
            means = arms[0] + lfilter([1 - memory], [1, -memory], arms - arms[0], axis=0)
        else:
            origin = (rows - 1) // 2 if how == "trailing" else 0
            means = uniform_filter1d(arms, rows, axis=0, mode="nearest", origin=origin)
        actions[:, log.arm_columns] = means
        return actions

    log.change_actions(change)


@fault("stale_observations", is_lossy=True)
def held_observations(log, every):
    needs(log.name != "canonical80")
    log.change_columns(_MEASURED, lambda values: values[np.arange(len(values)) // every * every])


@fault("time_shift")
def one_arm_shifted(log, arm, steps):
    needs(log.name in ("handover", "g1") or "aloha" in log.name)

    def change(actions, _):
        own = actions[:, 7 * arm :][:, :7]
        own[:] = shifted(own, steps)
        return actions

    log.change_actions(change)


@fault("gripper")
def curved_gripper(log, power, low, high):
    """Store the opening on a curved scale from `low` to `high`, as a motor's angle is."""
    needs("aloha" in log.name)

    def change(actions, _):
        openings = actions[:, log.grippers]
        curved = np.expm1(power * openings) / np.expm1(power)
        actions[:, log.grippers] = low + (high - low) * curved
        return actions

    log.change_actions(change)


@fault("gripper", is_lossy=True)
def binarised_gripper(log, threshold):
    needs("aloha" in log.name)

    def change(actions, _):
        actions[:, log.grippers] = actions[:, log.grippers] > threshold
        return actions

    log.change_actions(change)


@fault("axis_sign")
def joints_negated_throughout(log, joints):
    """Negate joints of both arms in the state and in the actions, as openpi does for ALOHA."""
    needs("aloha" in log.name)
    signs = np.where(np.isin(np.arange(14) % 7, joints), -1, 1)
    log.change_columns("^action$|qpos|qvel|observation.state", lambda values: values * signs)


@fault("row_order")
def rows_in_text_order(log):
    needs(not log.name.startswith("rlds"))
    log.change_columns("", lambda values: values[sorted(range(len(values)), key=str)])


@fault("row_order", is_lossy=True)
def rows_shuffled(log, seed):
    needs(not log.name.startswith("rlds"))

    def shuffled(values):
        return values[np.random.default_rng(seed).permutation(len(values))]

    log.change_columns("", shuffled)


@fault("dropped_steps")
def idle_actions_filtered(log):
    """Drop each action that moves nothing and leaves the gripper as it was, as OpenVLA does."""
    needs(log.is_osc and log.has("^states$"))
    dropped = 0
    for columns in log.episodes:
        actions = log.actions(columns)
        is_idle = ~actions[:, log.arm_columns].any(axis=1)
        is_idle &= (actions == shifted(actions, 1))[:, log.grippers].all(axis=1)
        is_idle[: np.argmin(is_idle) + 1] = False  # so that the episode starts as it did
        columns.update({name: values[~is_idle] for name, values in columns.items()})
        dropped += is_idle.sum()
    needs(dropped)

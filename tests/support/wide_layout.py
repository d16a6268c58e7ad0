"""The columns of the 80-wide LeRobot layout, and faults in them."""

from tests.support.lerobot_files import transposed

POSITIONS, ROTATIONS = (slice(7, 10), slice(36, 39)), (slice(10, 16), slice(39, 45))
TWIST, LIFT = slice(58, 61), 68


def in_both(change):
    return lambda state, action: (change(state), change(action))


def in_action(change):
    return lambda state, action: change(action)


def in_state(change):
    return lambda state, action: change(state)


def transpose(rows):
    for own in ROTATIONS:
        rows[:, own] = transposed(rows[:, own])


def swap_poses(rows):
    rows[:, 7:16], rows[:, 36:45] = rows[:, 36:45].copy(), rows[:, 7:16].copy()

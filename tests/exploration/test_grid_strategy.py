import numpy as np
import pytest

from subjmap.exploration.grid_strategy import GridStrategy
from subjmap.exploration.odometry import Move, Odometry, Pose

SLIDE = Odometry(np.array([1, -1, 1j, -1j]), np.zeros(4))
DRIVE = Odometry(np.array([1, 0, 0j]), np.array([0, 1, -1]) * np.pi / 2)


def is_free(position):
    """Two rooms of 7 by 9 positions, joined by one door."""
    x, y = round(position.real), round(position.imag)
    return -3 <= x <= 11 and -4 <= y <= 4 and (x != 4 or y == 3)


@pytest.mark.parametrize("odometry", [SLIDE, DRIVE], ids=["slide", "drive"])
@pytest.mark.parametrize("is_terminal", [False, True], ids=["walls", "pits"])
def test_one_pass_visits_every_position(odometry, is_terminal):
    strategy, pose, visited = GridStrategy(odometry, np.random.default_rng(0)), Pose(), {0j}
    for _ in range(2000):
        for primitive in strategy.plan(pose, np.inf):
            target = odometry.track(pose, primitive, np.zeros(1), np.ones(1)).target
            has_failed = not is_free(target.position)
            move = Move(pose, primitive, target, has_failed and not is_terminal)
            strategy.add_move(move, has_failed and is_terminal)
            if has_failed:
                pose = Pose() if is_terminal else pose
                break
            pose = target
            visited.add(np.round(pose.position))
    assert strategy.is_finished
    assert len(visited) == 2 * 7 * 9 + 1


def test_unchanged_observation_is_collision_only_if_action_never_changed_it():
    odometry, corridor, junction = (
        Odometry(np.array([1 + 0j]), np.zeros(1)),
        np.zeros(1),
        np.ones(1),
    )
    assert odometry.track(Pose(), 0, corridor, corridor).is_blocked
    odometry.track(Pose(), 0, corridor, junction)
    assert odometry.track(Pose(), 0, corridor, corridor).result.position == 1

import numpy as np
from gymnasium import spaces

from subjmap.collection.explorer import Explorer


def walk_corridor(observe, length=12, steps=4000):
    """The positions visited in a corridor, and whether each move was blocked."""
    explorer, positions = Explorer(spaces.Discrete(2), seed=0), [0]
    for _ in range(steps):
        move = 2 * explorer(observe(positions[-1])) - 1
        positions.append(min(max(positions[-1] + move, 0), length))
    return np.array(positions[:-1]), np.diff(positions) == 0


def test_explorer_detects_collision_despite_sensor_noise():
    rng = np.random.default_rng(0)
    _, blocked = walk_corridor(lambda position: position + rng.normal(0, 0.01, 500))
    assert blocked.mean() < 0.15
    assert blocked[1:][blocked[:-1]].mean() < 0.35


def test_explorer_crosses_aliased_region():
    positions, _ = walk_corridor(
        lambda position: [position if position < 2 or position > 10 else 2]
    )
    moves = np.diff(positions)
    is_aliased = (positions[1:-1] > 3) & (positions[1:-1] < 9)
    assert np.mean((moves[1:] == moves[:-1])[is_aliased]) > 0.6
    assert 0.25 < np.mean(positions > 6) < 0.75


def test_explorer_shortens_runs_of_cyclic_action():
    explorer, heading, actions = Explorer(spaces.Discrete(2), seed=0), 0, []
    for _ in range(2000):
        actions.append(explorer([heading]))
        heading = (heading + 2 * actions[-1] - 1) % 4
    assert np.mean(np.diff(actions[1000:]) == 0) < 0.6

import numpy as np
import pytest

from subjmap.wrappers import GoalShaping, SubjectiveState
from subjmap.wrappers.geodesic import GeodesicGraph
from tests.support.known_maps import get_known_map, make_env

DOOR_Y = 16


@pytest.fixture(scope="module")
def walk():
    """A random walk in [-10, 10] × [0, 20], with a wall at |x| < 0.5 below ``DOOR_Y``."""
    rng, points = np.random.default_rng(0), [np.array([5.0, 5.0])]
    for step in np.repeat(rng.uniform(-0.9, 0.9, (4000, 2)), 4, axis=0):
        target = np.clip(points[-1] + step, (-10, 0), (10, 20))
        points.append(points[-1] if abs(target[0]) < 0.5 and target[1] < DOOR_Y else target)
    return np.array(points)


def compute_true_distance(first, second):
    if first[0] * second[0] > 0:
        return np.linalg.norm(first - second)
    corners = np.array([[0.5 * np.sign(first[0]), DOOR_Y], [0.5 * np.sign(second[0]), DOOR_Y]])
    return np.linalg.norm(np.diff([first, *corners, second], axis=0), axis=1).sum()


def test_distance_approximates_shortest_path_despite_unmarked_resets(walk):
    points = np.concatenate([walk, [[-3, 1], [3, 1]]])
    graph = GeodesicGraph(points, np.arange(len(points) - 1), is_discrete=False)
    pairs = np.random.default_rng(1).permutation(walk[walk[:, 1] < DOOR_Y])[:200].reshape(-1, 2, 2)
    for point, goal in pairs:
        expected = compute_true_distance(point, goal)
        distance = graph.compute_distance(point, graph.compute_field(goal))
        assert distance == pytest.approx(expected, rel=0.15, abs=0.5)


def test_distance_is_straight_between_disconnected_components():
    points = np.array([[0.0], [1], [5], [6]])
    graph = GeodesicGraph(points, np.array([0, 2]), is_discrete=True)
    field = graph.compute_field(points[0])
    assert [graph.compute_distance(point, field) for point in points] == [0, 1, 5, 6]


def test_shaping_rewards_moving_away_from_goal_towards_door():
    env = SubjectiveState(make_env("room", action_noise=0), get_known_map("room").fitted)
    env = GoalShaping(env, gamma=1, weight=1, goal_state=[1, -3])
    env.reset(seed=0, options={"pose": (-1, -3)})
    left = env.unwrapped.named_actions["L"]
    assert sum(env.step(left)[1] for _ in range(4)) > 2.5

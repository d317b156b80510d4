import numpy as np
import pytest

from subjmap import Motions, Transitions
from subjmap_plugins.embeddings.pose_graph.trajectory import Trajectory
from subjmap_plugins.embeddings.pose_graph.uncertainty import estimate_position_error

DRIVING = Motions(np.array([[1.0, 0], [0, 0]]), np.array([0, np.pi / 2]), heading_radius=3.0)
LAP = [*[0] * 10, 1] * 4


def estimate_error(pairs, starts):
    """Return the estimate for four laps of a square, under the loop closures ``pairs``."""
    transitions = Transitions(np.array(LAP * 4), np.array(starts))
    trajectory = Trajectory(transitions, DRIVING, np.ones(len(transitions)))
    return estimate_position_error(trajectory, np.array(pairs), np.random.default_rng(0))


def test_estimate_falls_as_loops_close():
    all_pairs = np.arange(3 * len(LAP))[:, None] + [0, len(LAP)]
    few, some, many = (estimate_error(all_pairs[::stride], [0]) for stride in (200, 20, 1))
    assert few > 1.5 * some > 1.5 * many


@pytest.mark.parametrize("hinge_row", [0, 20])
def test_estimate_grows_if_an_episode_hangs_on_one_closure(hinge_row):
    half = 2 * len(LAP) + 1
    laps = np.arange(len(LAP))[:, None] + [0, len(LAP)]
    within, across = np.vstack([laps, laps + half]), np.arange(half)[:, None] + [0, half]
    hinged = estimate_error(np.vstack([within, across[hinge_row]]), [0, half])
    assert hinged > 1.5 * estimate_error(np.vstack([within, across]), [0, half])

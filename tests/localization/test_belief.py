import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from subjmap.localization.belief import Belief

ROOMS = np.array([[0.0, 0], [6, 0], [3, 0]])


def create_belief(particles, weights, **options):
    return Belief(particles, weights / weights.sum(), False, 1.0, KDTree(ROOMS), **options)


@given(st.floats(0.05, 0.45) | st.floats(0.55, 0.95))
def test_state_does_not_average_distant_clusters(fraction):
    particles = ROOMS[:2].repeat(50, axis=0) + np.random.default_rng(0).normal(0, 0.1, (100, 2))
    belief = create_belief(particles, np.repeat([fraction, 1 - fraction], 50))
    assert belief.nearest == int(fraction < 0.5)
    assert np.linalg.norm(belief.state - ROOMS[belief.nearest]) < 0.1
    assert [each.probability for each in belief.hypotheses] == pytest.approx(
        sorted([fraction, 1 - fraction], reverse=True)
    )
    assert belief.uncertainty == pytest.approx(6 * np.sqrt(1 - belief.confidence), rel=0.05)


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_credible_region_has_nominal_coverage(level):
    points = np.random.default_rng(0).normal(size=(3000, 2)) @ [[0.2, 0.1], [0, 0.05]]
    belief = create_belief(points[:2000], np.ones(2000))
    inside = [belief.contains(point, level) for point in points[2000:]]
    assert np.mean(inside) == pytest.approx(level, abs=0.04)


def test_nearest_breaks_ties_by_feature_distance():
    distances = np.array([3.0, 1, 2, 0])
    recorded = KDTree([[0.0], [0], [0], [1]])
    belief = Belief(np.zeros((1, 1)), np.ones(1), False, 1.0, recorded, distances.take)
    assert belief.nearest == 1


@given(st.floats(1.0, 2.0), st.floats(0.05, 0.95))
def test_state_does_not_average_adjacent_cells(separation, fraction):
    particles = np.array([[0, 0], [separation, 0]])
    state = create_belief(particles, np.array([fraction, 1 - fraction])).state
    assert np.linalg.norm(particles - state, axis=1).min() < 1e-9

import numpy as np
import pytest

from subjmap import StateSpace
from subjmap.geometry.coordinates import Coordinates

SPACES = [
    StateSpace(2),
    StateSpace(1, (2.0, 5.0), velocity_count=3),
    StateSpace(2, (3.0,), log_scale_count=1),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_offsets_equal_the_increments_of_the_states(space):
    coordinates = Coordinates(space)
    first, second = np.random.default_rng(0).normal(0, 20, (2, 50, space.degrees_of_freedom))
    before, after = coordinates.to_states(first), coordinates.to_states(second)
    offsets = coordinates.subtract(second, first)[:, : coordinates.count]
    np.testing.assert_allclose(offsets, space.compute_increments(before, after), atol=1e-9)
    np.testing.assert_allclose(coordinates.to_states(coordinates.from_states(after)), after)

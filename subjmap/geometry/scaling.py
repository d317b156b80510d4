"""Scale states for a neural network."""

import numpy as np

from subjmap.arrays import Array
from subjmap.geometry.state_space import StateSpace

POSITION_MARGIN_STEPS = 0.5  # Positions this far past the recorded extremes are not clipped.
SPEED_QUANTILE = 0.999
SPEED_MARGIN_RATIO = 1.5  # A trained policy moves faster than the exploration policy did.


def compute_scaling(states: Array, space: StateSpace) -> Array:
    """Return the offset and scale of each column. Positions share a scale, to keep their shape."""
    low, high = states.min(axis=0), states.max(axis=0)
    offset, scale = (low + high) / 2, (high - low) / 2
    positions, angles = space.position_columns, space.angle_columns
    scale[positions] = scale[positions].max(initial=0) + POSITION_MARGIN_STEPS * space.step_length
    offset[angles], scale[angles] = 0, np.repeat(space.angle_radii, 2)
    if space.velocity_count:
        speeds = np.quantile(np.abs(states[:, space.velocity_columns]), SPEED_QUANTILE, axis=0)
        speeds[positions] = speeds[positions].max(initial=0)
        offset[space.velocity_columns] = 0
        scale[space.velocity_columns] = SPEED_MARGIN_RATIO * speeds
    scale[scale == 0] = 1
    return np.array([offset, scale])

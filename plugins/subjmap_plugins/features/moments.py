"""Image moments, which locate a small object on a fixed background even at pixels never visited."""

import numpy as np

from subjmap.arrays import Array

MAX_DEGREE = 3


def build_moment_weights(activity: Array) -> Array:
    """Return (n, pixels) monomials of the pixel coordinates, centred on ``activity`` (H, W).

    Those above the first degree are damped, so that distant pixels cannot dominate them.
    """
    weights = activity.ravel() / activity.sum()
    offsets = np.indices(activity.shape).reshape(2, -1).T.astype(float)
    offsets -= weights @ offsets
    offsets /= 2 * np.sqrt(weights @ np.square(offsets).sum(axis=1) / 2) + 1
    rows, columns = offsets.T
    damping = 1 / (1 + np.square(offsets).sum(axis=1) / 4)
    terms = [
        rows**i * columns**j * damping ** max(i + j - 1, 0) / max(i + j, 1)
        for i in range(MAX_DEGREE + 1)
        for j in range(MAX_DEGREE + 1 - i)
    ]
    return np.array(terms, dtype=np.float32)

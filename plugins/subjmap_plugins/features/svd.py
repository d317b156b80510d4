"""The leading part of a singular value decomposition."""

import numpy as np
import scipy.linalg

from subjmap.arrays import Array

OVERSAMPLING = 16
MAX_QR_COLUMNS = 512
MIN_RELATIVE_SINGULAR_VALUE = 1e-5


def compute_leading_axes(
    centred: Array, count: int | None, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return at most ``count`` largest singular values, and their right vectors as columns."""
    if len(centred) > 2 * centred.shape[1] and centred.shape[1] <= MAX_QR_COLUMNS:
        centred = np.asarray(np.linalg.qr(centred, mode="r"))
    elif count is not None and min(centred.shape) > 2 * (count + OVERSAMPLING):
        # Randomized range finder (Halko, Martinsson and Tropp, 2011).
        basis = rng.standard_normal((len(centred), count + OVERSAMPLING), dtype=np.float32)
        for _ in range(2):
            basis, _ = np.linalg.qr(centred @ (basis.T @ centred).T)
        centred = basis.T @ centred
    axes, values, _ = scipy.linalg.svd(centred.T, full_matrices=False, check_finite=False)
    count = np.count_nonzero(values[:count] > MIN_RELATIVE_SINGULAR_VALUE * values[0])
    axes = axes[:, :count]
    # A singular vector's sign is arbitrary; fix it so that a change of unit cannot flip one.
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
    return values[:count], np.ascontiguousarray(axes * signs)


def describe_identical_observations(count: int) -> str:
    return (
        f"all {count:,} observations are identical; fit requires at least 2 distinct observations"
    )

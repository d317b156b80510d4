"""The localization risk of Vlassis and Kröse (1999): the error that a posterior expects.

Their equation 18 averages, over scans, the distance from the true position to each training
position, weighted by that position's posterior probability.
"""

import numpy as np
from scipy.spatial.distance import cdist

from subjmap.arrays import Array, split_blocks
from subjmap.progress import report_progress

MAX_RISK_ROWS = 2000  # The cost is quadratic in the rows, so more are subsampled.
BLOCK_VALUES = 65_536
# Probabilities below e to this power cannot matter, and would be slow denormal numbers.
MIN_LOG_PROBABILITY = -60


def compute_risk(log_likelihoods: Array, true_poses: Array, poses: Array) -> float:
    """The risk, from the (n, P) log likelihoods of n scans at P poses."""
    total = sum(
        _sum_expected_errors(
            log_likelihoods[block].copy(), cdist(true_poses[block, :2], poses[:, :2])
        )
        for block in split_blocks(len(true_poses), len(poses))
    )
    return total / len(true_poses)


def compute_gaussian_risks(features: Array, means: Array, variances: Array, poses: Array) -> Array:
    """Each feature's risk on its own, from (N, q) values, means and variances at N poses."""
    # Standard units keep single precision accurate, whatever the features' offset and unit.
    offset, unit = means.mean(axis=0), np.sqrt(variances.mean(axis=0))
    values, centres, quadratic_terms, log_normalizers = (
        np.ascontiguousarray(each.T, dtype=np.float32)
        for each in (
            (features - offset) / unit,
            (means - offset) / unit,
            -0.5 * unit**2 / variances,
            -0.5 * np.log(variances / unit**2),
        )
    )
    totals = np.zeros(len(values))
    block_rows = 1 + BLOCK_VALUES // len(poses)
    for first_row in range(0, len(poses), block_rows):
        report_progress("measuring risks", first_row, len(poses))
        losses = cdist(poses[first_row : first_row + block_rows, :2], poses[:, :2]).astype(
            np.float32
        )
        for column, block in enumerate(values[:, first_row : first_row + block_rows, None]):
            table = block - centres[column]
            table *= table
            table *= quadratic_terms[column]
            table += log_normalizers[column]
            totals[column] += _sum_expected_errors(table, losses)
    return totals / len(poses)


def _sum_expected_errors(log_likelihoods: Array, losses: Array) -> float:
    """Equation 16, summed over the rows. Overwrites ``log_likelihoods``."""
    log_likelihoods -= log_likelihoods.max(axis=1, keepdims=True)
    weights = np.exp(
        log_likelihoods.clip(MIN_LOG_PROBABILITY, 0, log_likelihoods), out=log_likelihoods
    )
    return float((np.vecdot(weights, losses) / weights.sum(axis=1)).sum())

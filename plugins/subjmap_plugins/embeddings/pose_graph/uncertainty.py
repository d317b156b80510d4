"""The posterior position error of an optimized pose graph, by a Laplace approximation.

The unknowns are the motion parameters, and one rigid correction for each of a few hundred submaps.
Few loop closures, or submaps that only one closure constrains, leave directions of low curvature.
"""

import numpy as np
import scipy.linalg
from scipy.sparse import block_array, csr_array, hstack

from subjmap.arrays import Array
from subjmap.evaluation.metrics import align
from subjmap_plugins.embeddings.pose_graph.least_squares import build_combination_matrix
from subjmap_plugins.embeddings.pose_graph.trajectory import (
    HEADING,
    NOMINAL_CHI_SQUARE,
    SEGMENT_STEPS,
    Trajectory,
)

MAX_SUBMAPS = 300
MIN_SUBMAP_ROWS = 4
MATCH_DEVIATION_STEPS = 0.3
MIN_VARIANCE_FACTOR = 0.1
PRIOR_SEGMENT_COUNT = 40
MIN_ERROR_STEPS = 0.1
PARAMETER_PRIOR_FRACTION = 0.3
"""The prior deviation of an action's shift or turn, as a fraction of its size."""
MIN_SHIFT_STEPS = 0.1
POSE_PRIOR_WEIGHT = 1e-6
SAMPLE_COUNT = 32
MAX_EVALUATED_ROWS = 1000


def estimate_position_error(
    trajectory: Trajectory, pairs: Array, rng: np.random.Generator
) -> float:
    """Return the expected RMS position error in steps, after affine alignment.

    ``pairs``, (m, 2), are the inlier loop closures. Pure rotation has no position, so the error
    of its heading is returned, in steps.
    """
    transitions, dims = trajectory.transitions, trajectory.motions.position_dims
    submap_rows = max(MIN_SUBMAP_ROWS, transitions.rows // MAX_SUBMAPS)
    is_first = np.arange(transitions.rows) % submap_rows == 0
    starts = np.union1d(transitions.starts, transitions.target[trajectory.is_cut])
    if len(starts) <= MAX_SUBMAPS:
        is_first[starts] = True
    submaps = np.cumsum(is_first) - 1
    variances = _compute_odometry_variances(trajectory) * _estimate_variance_factor(
        trajectory, pairs
    )
    closure_variances = _measure_variance_to_closure(variances[:, 0], pairs)
    # Closures within a submap are not modelled, so they reduce its odometry variance instead.
    variances[closure_variances < MIN_SUBMAP_ROWS * variances[:, 0].mean()] *= (
        MIN_SUBMAP_ROWS / submap_rows
    )
    submap_variances = np.add.reduceat(variances, np.flatnonzero(is_first))

    pairs = pairs[np.abs(pairs[:, 1] - pairs[:, 0]) > 1]  # Restored cuts are odometry, not matches.
    ends = submaps[pairs]
    pairs = pairs[np.unique(ends @ [len(submaps), 1], return_index=True)[1]]
    joints = np.setdiff1d(np.flatnonzero(is_first), starts)
    evaluated = np.unique(np.linspace(0, transitions.rows - 1, MAX_EVALUATED_ROWS).astype(int))
    rows = np.concatenate([joints, joints, pairs[:, 0], pairs[:, 1], evaluated])
    nodes = submaps[rows]
    nodes[: len(joints)] -= 1
    jacobian = _build_jacobian(trajectory, rows, nodes, np.flatnonzero(is_first))
    indices = np.arange(jacobian.shape[0]).reshape(variances.shape[1], -1)
    bounds = np.cumsum([len(joints), len(joints), len(pairs), len(pairs)])
    before, after, first, second, outputs = np.split(indices, bounds, axis=1)
    edges = jacobian[np.hstack([after, second]).ravel()]
    edges -= jacobian[np.hstack([before, first]).ravel()]
    lengths = trajectory.lengths[: variances.shape[1]]
    match_variances = (MATCH_DEVIATION_STEPS / lengths) ** 2
    edge_variances = np.vstack(
        [
            submap_variances[submaps[joints] - 1],
            match_variances + submap_variances[submaps[pairs]].sum(axis=1) / 4,
        ]
    )
    edges = csr_array(edges * (edge_variances.T.reshape(-1, 1) + 1e-9) ** -0.5)
    information = (edges.T @ edges).toarray()
    priors = np.ones(len(information))
    priors[: submap_variances.size] = POSE_PRIOR_WEIGHT
    information[np.diag_indices_from(information)] += priors + 1e-12 * information.diagonal()
    factor = scipy.linalg.cholesky(information, overwrite_a=True, check_finite=False)
    draws = scipy.linalg.solve_triangular(
        factor, rng.standard_normal((len(priors), SAMPLE_COUNT)), check_finite=False
    )
    errors = np.hstack([jacobian[axis] @ draws for axis in outputs[: max(dims, 1)]]) * lengths[0]
    states = trajectory.compute_states()[evaluated]
    errors -= align(states, errors) if dims else errors.mean(axis=0)
    within_submaps = np.minimum(closure_variances, submap_variances[submaps, 0] / 2).mean() / 2
    variance = np.mean(errors**2) + within_submaps * lengths[0] ** 2
    return float(np.sqrt(max(dims, 1) * variance + MIN_ERROR_STEPS**2))


def _compute_odometry_variances(trajectory: Trajectory) -> Array:
    """Return the variance of the move that leaves each row: positions, then any heading."""
    motions, transitions = trajectory.motions, trajectory.transitions
    width = motions.position_dims + (motions.turns is not None)
    variances = np.zeros((transitions.rows, width))
    moves = trajectory.compute_commanded_moves()
    variances[transitions.source] = trajectory.compute_variances(moves)[:, :width]
    variances[transitions.source[trajectory.is_cut]] = 0
    return variances


def _estimate_variance_factor(trajectory: Trajectory, pairs: Array) -> float:
    """Return the odometry's observed variance over the assumed one, where closures reveal it."""
    if not trajectory.motions.position_dims:
        return 1.0
    rows = pairs[pairs[:, 1] - pairs[:, 0] > SEGMENT_STEPS].ravel()
    segments = np.unique(trajectory.transitions.source.searchsorted(rows) // SEGMENT_STEPS)
    ratios = trajectory.compute_chi_squares().take(segments, mode="clip") / NOMINAL_CHI_SQUARE
    factor = (ratios.sum() + PRIOR_SEGMENT_COUNT) / (len(ratios) + PRIOR_SEGMENT_COUNT)
    return max(float(factor), MIN_VARIANCE_FACTOR)


def _measure_variance_to_closure(variances: Array, pairs: Array) -> Array:
    """Return the odometry variance between each row and the nearest row of ``pairs``."""
    cumulative = np.cumsum(variances)
    closed = np.concatenate([[-np.inf], cumulative[np.unique(pairs)], [np.inf]])
    after = np.searchsorted(closed, cumulative)
    return np.minimum(closed[after] - cumulative, cumulative - closed[after - 1])


def _build_jacobian(
    trajectory: Trajectory, rows: Array, nodes: Array, first_rows: Array
) -> csr_array:
    """Return the derivative of the poses of ``rows``, one column of poses after another.

    Each row follows the rigid correction of its submap in ``nodes``, and the change of dead
    reckoning under the motion parameters, which are scaled to unit prior variance.
    """
    motions = trajectory.motions
    width = motions.position_dims + (motions.turns is not None)

    def select_nodes(coefficients: Array) -> csr_array:
        return build_combination_matrix(nodes[:, None], coefficients[:, None], len(first_rows))

    blocks = np.full((width, width), None)
    for column in range(width):
        blocks[column, column] = select_nodes(np.ones(len(rows)))
    if motions.turns is not None and motions.position_dims:
        x, y = (trajectory.poses[rows, :2] - trajectory.poses[first_rows[nodes], :2]).T
        blocks[0, 2], blocks[1, 2] = select_nodes(-y), select_nodes(x)
    shifts = np.linalg.norm(motions.shifts, axis=1, keepdims=True)
    magnitudes = np.abs(trajectory.transitions.vectors).max(axis=0)[:, None]
    sizes = np.abs(motions.compute_moves(np.eye(len(shifts))))[:, :width]
    sizes[:, : motions.position_dims] = np.maximum(shifts, MIN_SHIFT_STEPS / (magnitudes + 1e-12))
    sizes *= magnitudes > 0
    responses = [
        sizes[action, column] * _differentiate_poses(trajectory, action, column)[rows, :width].T
        for action, column in zip(*np.nonzero(sizes), strict=True)
    ]
    parameters = PARAMETER_PRIOR_FRACTION * np.reshape(responses, (len(responses), -1)).T
    return hstack([block_array(blocks), csr_array(parameters)], format="csr")


def _differentiate_poses(trajectory: Trajectory, action: int, column: int) -> Array:
    """Return the derivative of all dead-reckoned poses by one ``column`` of one action's move."""
    transitions, position = trajectory.transitions, trajectory.position
    source, target, poses = transitions.source, transitions.target, trajectory.poses
    moves = np.zeros((len(transitions), poses.shape[1]))
    moves[:, column] = trajectory.moved * transitions.vectors[:, action]
    moves[:, position] = trajectory.motions.to_map_frame(
        moves[:, position], poses[source, HEADING], np.zeros(len(moves))
    )
    derivatives = np.zeros_like(poses)
    derivatives[target] = moves
    if column == 2 and trajectory.motions.turns is not None:
        x, y = (poses[target, :2] - poses[source, :2]).T
        derivatives[target, :2] = np.column_stack([-y, x]) * np.cumsum(moves[:, 2])[:, None]
    return derivatives.cumsum(axis=0)

"""A coarse pose graph over short rigid submaps, for queries about the global shape."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from subjmap.arrays import Array, wrap_angle
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.pose_graph.least_squares import (
    Equations,
    build_difference_matrix,
    solve_least_squares,
)

SUBMAP_ROWS = 8
MATCH_VARIANCE_STEPS = 30.0
"""A match has about the variance of this many steps of dead reckoning."""
PROJECTION_COUNT = 6
MAX_SOLVER_ITERATIONS = 20
ODOMETRY_WEIGHT = 3.0
HEADING_TOLERANCE_RADIANS = 0.7


def label_components(size: int, links: Array) -> Array:
    """Label the connected components of ``size`` nodes under (m, 2) ``links``."""
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(size, size))
    return connected_components(graph, directed=False)[1]


class Submaps:
    """Splits each episode every few rows. Odometry edges link consecutive submaps.

    ``cumulative_variance``, (T,), is the odometry variance up to each row, in steps.
    """

    def __init__(self, transitions: Transitions, cumulative_variance: Array) -> None:
        first = transitions.elapsed_steps % SUBMAP_ROWS == 0
        self.of_row = np.cumsum(first) - 1
        self.count = int(first.sum())
        after = self.of_row[first & (transitions.elapsed_steps > 0)]
        self.odometry_edges = np.column_stack([after - 1, after])
        self._odometry_variances = np.diff(cumulative_variance[first])[after - 1]

    def estimate_relative_variance(
        self, pairs: Array, inliers: Array, rng: np.random.Generator
    ) -> Array:
        """Return each pair's relative pose variance given ``inliers``, in steps of dead reckoning.

        This is the effective resistance between the rows, estimated by random projection (Spielman
        and Srivastava, 2008). It is infinite between disconnected rows.
        """
        ends = self.of_row[pairs]
        links = self.of_row[inliers]
        links = links[links[:, 0] != links[:, 1]]
        if self.count < 2:
            return np.full(len(pairs), SUBMAP_ROWS / 2)

        def perturb_edges(edges: Array, variances: Array) -> Equations:
            residuals = np.sqrt(variances)[:, None] * rng.standard_normal(
                (len(edges), PROJECTION_COUNT)
            )
            return Equations(build_difference_matrix(edges, self.count), residuals, 1 / variances)

        chain = perturb_edges(self.odometry_edges, self._odometry_variances)
        shifts = solve_least_squares(
            chain,
            perturb_edges(links, np.full(len(links), MATCH_VARIANCE_STEPS)),
            MAX_SOLVER_ITERATIONS,
        )
        apart = build_difference_matrix(ends, self.count) @ shifts
        variance = np.einsum("ij,ij->i", apart, apart) / PROJECTION_COUNT + SUBMAP_ROWS / 2
        groups = label_components(self.count, np.vstack([self.odometry_edges, links]))[ends]
        return np.where(groups[:, 0] == groups[:, 1], variance, np.inf)

    def synchronise_headings(self, pairs: Array, angles: Array, weights: Array) -> Array:
        """Return the rotation of each row that best cancels the ``angles`` across ``pairs``.

        As unit complex numbers the rotations are a leading eigenvector (Singer, 2011), so whole
        revolutions need no initial guess.
        """
        ends = self.of_row[pairs]
        apart = ends[:, 0] != ends[:, 1]
        links = np.vstack([ends[apart], self.odometry_edges])
        angles = np.concatenate([angles[apart], np.zeros(len(self.odometry_edges))])
        weights = np.concatenate(
            [weights[apart], np.full(len(self.odometry_edges), ODOMETRY_WEIGHT)]
        )
        # Each connected component has its own leading eigenvector.
        groups = label_components(self.count, links)
        turns = np.zeros(self.count)
        for group in np.unique(groups[ends[apart, 0]]):
            members, inside = np.flatnonzero(groups == group), groups[links[:, 0]] == group
            if len(members) > 2:
                own = np.searchsorted(members, links[inside])
                turns[members] = _synchronise_angles(
                    len(members), own, angles[inside], weights[inside]
                )
        return np.unwrap(turns)[self.of_row]


def _synchronise_angles(size: int, links: Array, angles: Array, weights: Array) -> Array:
    first, second = links.T
    points, robust_weights = np.ones(size, dtype=complex), weights
    for _ in range(2):
        degrees = np.bincount(links.ravel(), np.repeat(robust_weights, 2), size)
        terms = robust_weights * np.exp(1j * angles) / np.sqrt(degrees[first] * degrees[second])
        one_way = coo_array((terms, (first, second)), shape=(size, size)).tocsr()
        points = eigsh(one_way + one_way.conj().T, 1, which="LA", v0=points, tol=1e-4)[1][:, 0]
        turns = np.angle(points)
        errors = wrap_angle(angles + turns[second] - turns[first])
        robust_weights = weights / (1 + (errors / HEADING_TOLERANCE_RADIANS) ** 2)
    return turns

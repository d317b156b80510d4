"""The published neighbour rules, which bound each pair by its feature distance."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist, squareform

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.neighbours import nearest
from subjmap_plugins.embeddings.semidefinite.feature_distances import ROUNDING_FRACTION
from subjmap_plugins.embeddings.semidefinite.limits import (
    MAX_APPROXIMATE_NODES,
    MAX_NODES,
    check_size_limit,
)
from subjmap_plugins.embeddings.semidefinite.program import Neighbours, build_merge_pairs
from subjmap_plugins.embeddings.semidefinite.reduction import label_components
from subjmap_plugins.features.svd import describe_identical_observations

NON_MUTUAL_NEIGHBOUR_COUNT = 3


@dataclass(frozen=True)
class NearestViews:
    """A k-nearest-neighbour graph, with its components joined at their closest pairs.

    An outlier's neighbours can lie across a fold of the manifold, so all but the nearest
    ``NON_MUTUAL_NEIGHBOUR_COUNT`` must be mutual.

    Args:
        count: Neighbours per observation, which are also linked to each other. By default 4 to 12,
            increasing with the number of observations.
        exact: Constrain distances by equalities, as Weinberger and Saul do, instead of upper
            bounds. Equalities often prevent any unfolding.
    """

    count: int | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise ValueError(f"count must be at least 1 or None, not {self.count}")

    def connect(self, features: Array, transitions: Transitions) -> Neighbours:
        distinct = _DistinctFeatures(features, MAX_APPROXIMATE_NODES)
        count = self.count or int(np.clip(np.sqrt(len(distinct.rows)) / 2.5, 4, 12))
        ranks = distinct.distances.argsort(axis=1).argsort(axis=1)
        is_neighbour = (ranks <= count) & (
            (ranks <= count).T | (ranks <= NON_MUTUAL_NEIGHBOUR_COUNT)
        )
        adjacency = _link_common_neighbours(is_neighbour)
        groups = label_components(len(adjacency), np.argwhere(adjacency))
        while not (joined := groups == groups[0]).all():
            cut_distances = np.where(np.outer(joined, ~joined), distinct.distances, np.inf)
            inside, outside = np.unravel_index(cut_distances.argmin(), cut_distances.shape)
            adjacency[inside, outside] = adjacency[outside, inside] = True
            groups[groups == groups[outside]] = groups[0]
        return distinct.build_neighbours(adjacency, transitions, self.exact)


@dataclass(frozen=True)
class TemporalRadius:
    """Bowling (2005): a neighbourhood's radius is the distance to the temporal neighbours.

    On photographs this radius admits distant states, and the map folds.
    """

    def connect(self, features: Array, transitions: Transitions) -> Neighbours:
        distinct = _DistinctFeatures(features, MAX_NODES)
        ends = distinct.labels[np.column_stack([transitions.source, transitions.target])]
        radii = np.zeros(len(distinct.distances))
        np.maximum.at(radii, ends, distinct.distances[*ends.T][:, None])
        adjacency = _link_common_neighbours(distinct.distances <= radii[:, None])
        return distinct.build_neighbours(adjacency, transitions, exact=False)


def _link_common_neighbours(is_neighbour: Array) -> Array:
    members = is_neighbour.astype(np.float32)
    return members.T @ members > 0


class _DistinctFeatures:
    """The distinct rows of the features, so that duplicates cannot fill a neighbourhood."""

    def __init__(self, features: Array, max_count: int) -> None:
        rounding_tolerance = ROUNDING_FRACTION * np.linalg.norm(features.std(axis=0))
        distances, matches = nearest(features, features, 4)
        rows, ranks = np.nonzero(distances <= rounding_tolerance)
        self.labels = label_components(len(features), np.column_stack([rows, matches[rows, ranks]]))
        self.rows = np.unique(self.labels, return_index=True)[1]
        check_size_limit(max_count, len(self.rows), "distinct states")
        if len(self.rows) < 2:
            raise ValueError(describe_identical_observations(len(features)))
        self.features = features[self.rows]
        self.distances = squareform(pdist(self.features))

    def build_neighbours(
        self, adjacency: Array, transitions: Transitions, exact: bool
    ) -> Neighbours:
        pairs = np.argwhere(np.triu(adjacency, 1))
        lengths = self.distances[*pairs.T]
        merged = build_merge_pairs(self.labels)
        return Neighbours(
            np.vstack([merged, self.rows[pairs]]),
            np.concatenate([np.zeros(len(merged)), lengths / np.median(lengths)]),
            blocked=self.labels[transitions.source] == self.labels[transitions.target],
            exact=exact,
        )

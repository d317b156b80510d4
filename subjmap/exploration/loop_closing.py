"""Revisit the parts of a preliminary pose graph whose positions are least certain."""

import warnings
from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
from scipy.sparse import eye_array

from subjmap.arrays import Array
from subjmap.data.experience import Experience
from subjmap.errors import NoPlanError
from subjmap.navigation.navigator import Navigator
from subjmap.subjective_map import SubjectiveMap

MAX_SUBMAPS = 500
MIN_SUBMAP_ROWS = 8
# Variances are multiples of that of one step of dead reckoning.
MATCH_VARIANCE_STEPS = 30.0
PRIOR_VARIANCE_STEPS = 1e5
MAX_GOAL_COUNT = 30
MIN_ERROR_STEPS = 0.25
"""A map with a smaller error estimate needs no further loops."""
TIMEOUT_RADII = 8
"""A journey is abandoned after this many times the map's RMS radius, in steps."""


def fit_preliminary_map(experience: Experience, embedding: str, seed: int) -> SubjectiveMap | None:
    """Return an unvalidated map that only guides the agent, or None if there is none yet."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern a map that is discarded.
            return SubjectiveMap(embedding=embedding, validate=False, seed=seed).fit(experience)
    except ValueError:
        return None


def iterate_uncertain_rows(episodes: Array, revisits: Array) -> Iterator[int]:
    """Yield the row of largest position variance, assuming that the earlier ones were revisited.

    The covariance is the inverse Laplacian of submaps, which odometry and the (m, 2) ``revisits``
    link. ``episodes`` has each row's episode. The unit is one step of dead reckoning.
    """
    size = max(MIN_SUBMAP_ROWS, len(episodes) // MAX_SUBMAPS)
    rows = np.arange(0, len(episodes), size)
    chain = np.flatnonzero(np.diff(episodes[rows]) == 0)
    links = np.unique(revisits.astype(int) // size, axis=0)
    first, second = np.vstack([np.column_stack([chain, chain + 1]), links]).T
    variances = np.repeat([size, MATCH_VARIANCE_STEPS], [len(chain), len(links)])
    nodes = eye_array(len(rows), format="csr")
    differences = (nodes[second] - nodes[first]) / np.sqrt(variances)[:, None]
    information = differences.T @ differences + nodes / PRIOR_VARIANCE_STEPS
    centring = np.eye(len(rows)) - 1 / len(rows)
    covariance = centring @ np.linalg.solve(information.toarray(), centring)
    for _ in range(MAX_GOAL_COUNT):
        index = int(covariance.diagonal().argmax())
        yield int(rows[index])
        column = covariance[index].copy()
        covariance -= np.outer(column, column) / (column[index] + MATCH_VARIANCE_STEPS)


class LoopClosingTour:
    """One agent's journeys to ``goal_rows`` of ``fitted``, which several agents may share."""

    def __init__(self, fitted: SubjectiveMap, goal_rows: Iterator[int], seed: int) -> None:
        self._map, self._goal_rows, self._seed = fitted, goal_rows, seed
        self._timeout_steps = ceil(TIMEOUT_RADII * np.sqrt(fitted.states.var(axis=0).sum()))
        self._navigator: Navigator | None = None

    def reset(self) -> None:
        """Abandon the current journey, as at the end of an episode."""
        self._navigator = None

    def act(self, observation: Array) -> Any:
        """Return the next action, or None between two journeys and after the last."""
        try:
            if self._navigator is None:
                if (row := next(self._goal_rows, None)) is None:
                    return None
                self._navigator = self._map.navigator(
                    goal_step=row, timeout_steps=self._timeout_steps, seed=self._seed
                )
            action = self._navigator.act(observation)
        except NoPlanError:
            action = None
        if action is None:
            self.reset()
        return action

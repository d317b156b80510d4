"""Test which tracked objects move independently of the actions and of the agent."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from subjmap.arrays import Array

HORIZONS_STEPS = (1, 4, 12)
MOTION_HORIZON_STEPS = 4
MIN_MOTION_PIXELS = 0.25
MIN_WINDOW_COUNT = 60
MIN_CONTROLLED_FRACTION = 0.15
MIN_DEPENDENT_FRACTION = 0.01
CHANCE_FACTOR = 2.5
CHANCE_SHIFT_FRACTIONS = np.linspace(0.15, 0.85, 7)  # of the number of windows
MIN_ATTACHED_FRACTION = 0.8
MIN_DEFLECTION_Z_SCORE = 1.5
VELOCITY_STEPS = 2
MIN_VISIBLE_FRACTION = 0.2
RANK_TOLERANCE = 1e-6


class Tracks(NamedTuple):
    """K objects in T frames.

    Attributes:
        moments: (K, T, 6) Each object's image moments of degree 0, 1 and 2; zeros if not visible.
        contacts: (K, T) A bit mask of the objects that each one touches.
    """

    moments: Array
    contacts: Array

    @property
    def is_frequent(self) -> Array:
        """(K,) False for a rare object, such as the blend of two colours at a contact."""
        return np.mean(self.moments[:, :, 0] > 0, axis=1) > MIN_VISIBLE_FRACTION

    def find_contacts(self, is_selected: Array) -> Array:
        """Return (K, T) whether each object touches one of the (K,) ``is_selected`` objects."""
        return (self.contacts & np.sum(1 << np.flatnonzero(is_selected))) != 0


def find_independent_objects(tracks: Tracks, actions: Array, segments: Array) -> Array:
    """Return (K,) whether each object keeps moving, and shows no dependence on the agent.

    The agent starts as the objects that the actions clearly move, and grows by those that are
    attached to it or depend on it. Without an agent, no object is independent.
    """
    objects = [_Track(each, actions, segments) for each in tracks.moments]
    is_frequent = tracks.is_frequent
    is_dependent = np.array([each.is_controlled() for each in objects], dtype=bool)
    while (is_agent := is_dependent & is_frequent).any():
        agent = _Track(tracks.moments[is_agent].sum(axis=0), actions, segments)
        is_touching = tracks.find_contacts(is_agent)
        for index in np.flatnonzero(~is_dependent):
            is_dependent[index] = objects[index].depends_on(agent, is_touching[index])
        if np.array_equal(is_dependent & is_frequent, is_agent):
            return ~is_dependent & list(map(_Track.is_moving, objects, is_touching, strict=True))
    return is_agent


class _Track:
    """One object. A window is the rows t - horizon, t and t + horizon of one segment."""

    def __init__(self, moments: Array, actions: Array, segments: Array) -> None:
        self.is_visible = moments[:, 0] > 0
        means = moments[:, 1:] / np.where(self.is_visible, moments[:, 0], 1)[:, None]
        self.centroids = means[:, :2]
        covariances = means[:, 2:] - means[:, [0, 0, 1]] * means[:, [0, 1, 1]]
        self._poses = np.hstack([self.centroids, covariances])
        self._actions, self._segments = actions, segments

    def is_controlled(self) -> bool:
        return any(
            self._test_dependence(self.is_visible, horizon, MIN_CONTROLLED_FRACTION)
            for horizon in HORIZONS_STEPS
        )

    def depends_on(self, agent: _Track, is_touching: Array) -> bool:
        if is_touching[self.is_visible].mean() > MIN_ATTACHED_FRACTION:
            return True
        is_usable = self.is_visible & ~is_touching  # Occlusion shifts a centroid.
        return self._measure_deflection(is_usable, is_touching) > MIN_DEFLECTION_Z_SCORE or any(
            self._test_dependence(is_usable, horizon, MIN_DEPENDENT_FRACTION, inputs)
            for horizon in HORIZONS_STEPS
            for inputs in (None, agent.centroids)
        )

    def is_moving(self, is_touching: Array) -> bool:
        """Whether the object moves in most windows, and there are enough of them to test it."""
        rows = self._find_windows(self.is_visible & ~is_touching, MOTION_HORIZON_STEPS)
        steps = self.centroids[rows + MOTION_HORIZON_STEPS] - self.centroids[rows]
        return len(rows) >= MIN_WINDOW_COUNT and bool(
            np.median(np.linalg.norm(steps, axis=1)) > MIN_MOTION_PIXELS
        )

    def _find_windows(self, is_usable: Array, horizon: int) -> Array:
        rows = np.arange(horizon, len(is_usable) - horizon)
        before, after = rows - horizon, rows + horizon
        is_contiguous = self._segments[before] == self._segments[after]
        return rows[is_contiguous & is_usable[before] & is_usable[rows] & is_usable[after]]

    def _measure_deflection(self, is_usable: Array, is_touching: Array) -> float:
        """Return the z-score of the changes of velocity across contacts.

        Each is compared with those across all intervals of its duration that have no contact.
        """
        lag = VELOCITY_STEPS
        velocities = self.centroids[lag:] - self.centroids[:-lag]
        has_velocity = is_usable[lag:] & is_usable[:-lag]
        contact_counts = np.cumsum(is_touching)
        edges = np.flatnonzero(np.diff(is_touching, prepend=False, append=False))
        starts, stops = edges.reshape(-1, 2).T
        excess = variance = 0.0
        for duration in np.unique(stops - starts):
            gap = lag + duration + 1
            before = np.arange(len(velocities) - gap)
            after = before + gap
            is_valid = has_velocity[before] & has_velocity[after]
            is_valid &= self._segments[before] == self._segments[after + lag]
            # The root reduces the weight of bounces off walls against that of small deflections.
            changes = np.sqrt(np.linalg.norm(velocities[after] - velocities[before], axis=1))
            free = changes[is_valid & (contact_counts[before] == contact_counts[after])]
            is_contact = np.isin(before, starts[stops - starts == duration] - lag - 1)
            if len(free) >= MIN_WINDOW_COUNT:
                deflections = changes[is_valid & is_contact]
                excess += np.sum(deflections - free.mean())
                variance += len(deflections) * free.var()
        return excess / (np.sqrt(variance) + RANK_TOLERANCE)

    def _test_dependence(
        self, is_usable: Array, horizon: int, min_fraction: float, signals: Array | None = None
    ) -> bool:
        """Whether the motion's partial R² on ``signals`` is ``min_fraction`` above chance.

        The default signals are the actions.
        """
        rows = self._find_windows(is_usable, horizon)
        if len(rows) < MIN_WINDOW_COUNT:
            return False
        sums = np.cumulative_sum(
            self._actions if signals is None else signals, axis=0, include_initial=True
        )
        inputs = np.hstack([sums[rows + horizon] - sums[rows], sums[rows] - sums[rows - horizon]])
        inputs -= inputs.mean(axis=0)
        before, current, after = (self._poses[rows + each] for each in (-horizon, 0, horizon))
        # The effect of an action on a rotating object is linear in its centroid.
        factors = np.column_stack([np.ones(len(rows)), current[:, :2] - current[:, :2].mean(0)])
        factors = factors if signals is None else factors[:, :1]
        nuisance = _orthonormalize(np.column_stack([np.ones(len(rows)), before, current]))
        speeds = np.linalg.norm((after - current)[:, :2], axis=1)
        targets = np.column_stack([after - current, speeds])
        targets -= nuisance @ (nuisance.T @ targets)
        targets /= np.linalg.norm(targets, axis=0) + RANK_TOLERANCE

        def measure_explained_fraction(shift_fraction: float) -> float:
            shifted = np.roll(inputs, int(shift_fraction * len(rows)), axis=0)
            products = (shifted[:, :, None] * factors[:, None]).reshape(len(rows), -1)
            basis = _orthonormalize(products - nuisance @ (nuisance.T @ products))
            return np.square(basis.T @ targets).sum(axis=0).max()

        if (fraction := measure_explained_fraction(0)) < min_fraction:
            return False
        chance = np.mean([measure_explained_fraction(each) for each in CHANCE_SHIFT_FRACTIONS])
        return bool(fraction - CHANCE_FACTOR * chance > min_fraction)


def _orthonormalize(columns: Array) -> Array:
    columns = columns / (np.linalg.norm(columns, axis=0) + RANK_TOLERANCE)
    variances, axes = scipy.linalg.eigh(columns.T @ columns, check_finite=False)
    is_kept = variances > RANK_TOLERANCE
    return columns @ (axes[:, is_kept] / np.sqrt(variances[is_kept]))

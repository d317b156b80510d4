"""Learn how turning changes the features, so that one heading predicts all others.

Turning a ring of range sensors, or a camera that looks down, is a linear map on the features. In a
steerable basis it rotates pairs of features at multiples of the heading, like a Fourier series.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import null_space
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as

MAX_ROW_COUNT = 6000
NEIGHBOUR_COUNT = 20
SAME_POSITION_STEPS = 0.5
TURN_BIN_COUNT = 96
MAX_FREQUENCY = 32
MIN_COHERENCE = 0.15


@saved_as(
    "steerable-basis",
    version_1_tag="Steering",
    column=int,
    frequencies=VECTOR,
    into_pairs=MATRIX,
    out_of_pairs=MATRIX,
)
@dataclass(frozen=True, eq=False)
class SteerableBasis:
    """Removes the heading from projections, and restores it.

    Attributes:
        column: The state column of the heading's cosine. The next holds its sine.
        frequencies: (n,) How fast each pair of features rotates.
        into_pairs, out_of_pairs: Change the basis to the n pairs and then the rest, and back.
    """

    column: int
    frequencies: Array
    into_pairs: Array
    out_of_pairs: Array

    @classmethod
    def fit(cls, states: Array, projections: Array, column: int, step: float) -> Self:
        """Fit to pairs of uncorrelated, centred projections that share a position."""
        rows = np.random.default_rng(0).permutation(len(states))[:MAX_ROW_COUNT]
        deviations = projections.std(axis=0)
        spectra = _compute_turn_spectra(states[rows], projections[rows] / deviations, column, step)
        coherences, vectors = np.linalg.eigh(spectra[1 : MAX_FREQUENCY + 1])
        pairs, frequencies = np.empty((len(deviations), 0)), []
        for flat in np.argsort(-coherences, axis=None)[: (coherences > MIN_COHERENCE).sum()]:
            frequency, rank = divmod(flat, len(deviations))
            vector = vectors[frequency, :, rank]
            pair = np.sqrt(2) * np.column_stack([vector.real, -vector.imag])
            left, sizes, right = np.linalg.svd(pair - pairs @ (pairs.T @ pair), full_matrices=False)
            if len(sizes) == 2 and sizes[1] > 0.7:  # Mostly new.
                pairs = np.hstack([pairs, left @ right])
                frequencies.append(frequency + 1)
        basis = np.hstack([pairs, null_space(pairs.T)])
        return cls(
            column,
            np.array(frequencies, dtype=np.float32),
            (basis / deviations[:, None]).astype(np.float32),
            (basis.T * deviations).astype(np.float32),
        )

    def remove(self, projections: Array, states: Array) -> Array:
        return self._rotate(projections @ self.into_pairs, -_compute_headings(states, self.column))

    def restore(self, invariant: Array, states: Array) -> Array:
        return (
            self._rotate(invariant.copy(), _compute_headings(states, self.column))
            @ self.out_of_pairs
        )

    def _rotate(self, projections: Array, angles: Array) -> Array:
        phases = angles.astype(np.float32)[:, None] * self.frequencies
        rotations = np.empty(phases.shape, dtype=np.complex64)
        rotations.real, rotations.imag = np.cos(phases), np.sin(phases)
        pairs = projections[:, : 2 * len(self.frequencies)].view(np.complex64)
        pairs *= rotations
        return projections


def _compute_headings(states: Array, column: int) -> Array:
    return np.arctan2(states[:, column + 1], states[:, column])


def _compute_turn_spectra(states: Array, projections: Array, column: int, step: float) -> Array:
    """The Fourier transform, over the relative heading, of the product of two nearby rows."""
    positions = np.delete(states, [column, column + 1], axis=1)
    distances, neighbours = KDTree(positions).query(positions, np.arange(NEIGHBOUR_COUNT) + 2)
    first, rank = np.nonzero(distances < SAME_POSITION_STEPS * step)
    second = neighbours[first, rank]
    first, second = np.concatenate([first, second]), np.concatenate([second, first])
    headings = _compute_headings(states, column)
    bins = (
        np.rint((headings[first] - headings[second]) * TURN_BIN_COUNT / (2 * np.pi))
        % TURN_BIN_COUNT
    )
    products = np.zeros((TURN_BIN_COUNT, projections.shape[1], projections.shape[1]))
    for each in np.unique(bins):
        chosen = bins == each
        products[int(each)] = (
            projections[first[chosen]].T @ projections[second[chosen]] / chosen.sum()
        )
    return np.fft.rfft(products, axis=0) / TURN_BIN_COUNT

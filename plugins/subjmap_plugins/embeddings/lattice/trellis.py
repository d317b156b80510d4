"""Decode the poses of an episode in a hidden Markov model over a fixed set of poses."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import sasum, saxpy

from subjmap.arrays import Array
from subjmap_plugins.embeddings.lattice.lattice import Lattice

WINDOW_ROWS = 3072
SMOOTHING_LAG_ROWS = 1024
"""The last rows of each window are decoded again with the next window."""
KIDNAP_PROBABILITY = 1e-12
MIN_WEIGHT = np.float32(1e-20)
"""Keeps weights clear of the subnormal range, in which arithmetic is many times slower."""


class Emission(NamedTuple):
    """One row's observation model, and the transition into it.

    Attributes:
        stay: The probability of an action failure, excluding walls.
        likelihoods: The probability of the symbol at each pose.
        matching_poses: The poses whose modal symbol it is.
        alias_jump_probability: The probability of a jump from one of those to each of the others.
    """

    action: int
    stay: float
    likelihoods: Array
    matching_poses: Array
    alias_jump_probability: float


class _Column(NamedTuple):
    """A row's forward weights, and the weight that each matching pose received from jumps."""

    action: int
    stay: float
    matching_poses: Array
    weights: Array
    jump_weight: float


class Trellis:
    """Runs the forward algorithm, then backtracks through the most probable predecessors.

    Unlike Viterbi decoding, this sums over every step at which an action failure could have
    occurred.

    Args:
        poses: (N,) In ascending order.
        walls: (k, N) The probability that each action is blocked at each pose.
    """

    def __init__(self, lattice: Lattice, poses: Array, walls: Array) -> None:
        self._poses = poses
        self._walls = walls.astype(np.float32)
        targets = poses + lattice.increments[:, poses % lattice.headings]
        found = np.minimum(np.searchsorted(poses, targets), len(poses) - 1)
        actions, sources = np.nonzero(poses[found] == targets)
        self._sources = np.zeros(targets.shape, dtype=np.intp)
        self._passable = np.zeros(targets.shape, dtype=np.float32)
        self._sources[actions, found[actions, sources]] = sources
        self._passable[actions, found[actions, sources]] = 1 - walls[actions, sources]

    def decode_episode(self, prior: Array, emissions: Iterable[Emission]) -> tuple[Array, Array]:
        """Return each row's pose, and whether its action left the pose unchanged."""
        path: list[tuple[int, bool]] = []
        window: list[_Column] = []
        weights = prior.astype(np.float32)
        for action, stay, likelihoods, matching_poses, alias_jump_probability in emissions:
            if action >= 0:
                moved = weights.take(self._sources[action])
                moved *= self._passable[action]
                moved += weights * self._walls[action]
                weights = saxpy(weights, moved, a=stay / (1 - stay))
            weights *= likelihoods
            weights *= 1 / sasum(weights)
            weights += MIN_WEIGHT
            matching_weights = weights[matching_poses]
            jump_weight = KIDNAP_PROBABILITY + (
                alias_jump_probability * sasum(matching_weights) if alias_jump_probability else 0
            )
            weights[matching_poses] = matching_weights + jump_weight
            window.append(_Column(action, stay, matching_poses, weights, jump_weight))
            if len(window) > WINDOW_ROWS:
                path += self._backtrack(window)[bool(path) : -SMOOTHING_LAG_ROWS]
                del window[: -SMOOTHING_LAG_ROWS - 1]
        indices, stayed = np.transpose(path + self._backtrack(window)[bool(path) :])
        return self._poses[indices], stayed.astype(bool)

    def _backtrack(self, window: list[_Column]) -> list[tuple[int, bool]]:
        index = int(window[-1].weights.argmax())
        path = []
        for row in range(len(window) - 1, 0, -1):
            action, stay, matching_poses, weights, jump_weight = window[row]
            if weights[index] < 2 * jump_weight and index in matching_poses:
                candidates = (
                    matching_poses
                    if jump_weight > 2 * KIDNAP_PROBABILITY
                    else np.arange(len(weights))
                )
                index = candidates[weights[candidates].argmax()]
            previous_weights, source = window[row - 1].weights, self._sources[action, index]
            staying = previous_weights[index] * (stay / (1 - stay) + self._walls[action, index])
            stayed = staying > previous_weights[source] * self._passable[action, index]
            path.append((index, stayed))
            index = index if stayed else source
        return [(index, False), *reversed(path)]

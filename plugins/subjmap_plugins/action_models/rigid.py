"""Each action as one rigid motion, with noise, walls and action failures."""

from typing import Self

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.data.transitions import Transitions
from subjmap.geometry.motions import Motions
from subjmap.serialization.schema import MATRIX, saved_as
from subjmap_plugins.action_models.free_space import (
    FreeSpace,
    compute_action_units,
    get_failure_probabilities,
    resolve_motions,
)

BLOCKED_PROBABILITY = 2 / 3  # Above a half, since a narrow door is missed about as often as passed.
MAX_FAILURE_PROBABILITY = 0.98
FAILURE_PROBABILITY_RANGE = (0.005, 0.2)
MAX_FREE_PROBABILITY = 0.3
MIN_NOISE_FRACTION = 0.03  # Of a typical move.
NOISE_MARGIN = 1.6  # The map was fitted to these very transitions, so residuals are biased low.
OUTLIER_QUANTILE = 0.99


@saved_as(
    "rigid",
    version_1_keys={"slip_": "failure_probability"},
    motions_=Motions,
    free_space_=FreeSpace,
    failure_probability_=float,
    variances_=MATRIX,
)
class RigidMotions:
    """Moves states by the embedding's motions, or else by the best shift for each action.

    Attributes:
        motions_: What each action does when it succeeds.
        variances_: (k, d + 2) The variance of a move, linear in the squared action vector.
        free_space_: Where moves are blocked.
        failure_probability_: The probability that an action fails with nothing in its way.
    """

    provides = frozenset({"rigid"})
    saved_types = (FreeSpace,)

    def fit(self, embedded: Embedded, transitions: Transitions) -> Self:
        before, after = embedded.states[transitions.source], embedded.states[transitions.target]
        vectors = transitions.vectors
        blocked = get_failure_probabilities(embedded, transitions)
        moved = blocked < 0.5
        self.motions_ = resolve_motions(embedded, transitions)
        moves = self.motions_.compute_moves(vectors)
        targets = self.motions_.apply_moves(before, moves)
        self.free_space_ = FreeSpace.fit(embedded, transitions)

        space = resolve_state_space(embedded, transitions)
        units = compute_action_units(embedded, transitions)
        is_free = (
            self.free_space_.compute_collision_probability(before, targets) < MAX_FREE_PROBABILITY
        )
        is_free &= np.linalg.norm((targets - before) * units, axis=1) > 0.5
        failure_rate = blocked[is_free].sum() / (is_free.sum() + 1)
        self.failure_probability_ = float(np.clip(failure_rate, *FAILURE_PROBABILITY_RANGE))

        self.variances_ = np.zeros((vectors.shape[1], moves.shape[1]))
        if moved.any() and not space.is_discrete:
            errors = (
                self.motions_.compute_relative_moves(before[moved], after[moved]) - moves[moved]
            )
            errors[:, -2] = wrap_angle(errors[:, -2])
            sizes = np.abs(moves).max(axis=0)
            sizes[:-2] = space.step_length
            self.variances_ = _fit_variances(vectors[moved], errors, MIN_NOISE_FRACTION * sizes)
        return self

    def predict(self, states: Array, actions: Array) -> Array:
        targets = self.motions_.apply_moves(states, self.motions_.compute_moves(actions))
        blocked = (
            self.free_space_.compute_collision_probability(states, targets) > BLOCKED_PROBABILITY
        )
        return np.where(blocked[:, None], states, targets)

    def compute_collision_odds(self, before: Array, after: Array) -> Array:
        return self.free_space_.compute_collision_odds(before, after)

    def is_known(self, states: Array) -> Array:
        return self.free_space_.is_known(states)

    def sample(self, states: Array, actions: Array, rng: np.random.Generator) -> Array:
        outcomes, probabilities = self.outcomes(states, actions, rng)
        succeeded = rng.random(len(states)) < probabilities[0]
        return np.where(succeeded[:, None], outcomes[: len(states)], states)

    def outcomes(
        self, states: Array, actions: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return each state after a noisy move, then each unchanged, and (2, P) probabilities."""
        moves = rng.standard_normal((len(states), self.variances_.shape[1]))
        moves *= np.sqrt(np.square(actions) @ self.variances_)
        moves += self.motions_.compute_moves(actions)
        targets = self.motions_.apply_moves(states, moves)
        collisions = self.free_space_.compute_collision_probability(states, targets)
        failures = np.minimum(
            np.maximum(collisions, self.failure_probability_), MAX_FAILURE_PROBABILITY
        )
        return np.concatenate([targets, states]), np.array([1 - failures, failures])


def _fit_variances(vectors: Array, errors: Array, floors: Array) -> Array:
    from scipy.optimize import nnls

    squares = np.square(errors)
    squares = np.minimum(squares, np.quantile(squares, OUTLIER_QUANTILE, axis=0))
    basis, triangle = np.linalg.qr(np.square(vectors))
    targets = basis.T @ (NOISE_MARGIN**2 * squares + floors**2)
    return np.column_stack([nnls(triangle, target)[0] for target in targets.T])

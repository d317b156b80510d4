"""Each action as a distance-preserving map of the states, by orthogonal Procrustes analysis."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.data.transitions import Transitions
from subjmap.errors import IncompatibleError
from subjmap.serialization.schema import ARRAY, MATRIX, saved_as
from subjmap_plugins.action_models.free_space import get_failure_probabilities

NEGLIGIBLE_STEPS = 0.05
RETURN_RADIUS_STEPS = 0.3
WALL_RADIUS_STEPS = 0.5
WALL_PROBABILITY = 0.9


@saved_as(
    "procrustes",
    version_1_keys={"step_": "step_length", "blocked_share_": "blocked_fraction"},
    noise_floor=float,
    step_length_=float,
    rotations_=ARRAY,
    shifts_=MATRIX,
    covariances_=ARRAY,
    walls_=MATRIX,
    blocked_fraction_=float,
)
class Procrustes:
    """Fit x → Ax + b with AᵀA = I to each action, and a Gaussian to the residuals.

    Where the moves leave A undetermined, the simplest motion is taken: a plain shift if that fits,
    or else the rotation nearest to none. Two actions that undo each other share their evidence. A
    move that was blocked is predicted to be blocked there again.

    Args:
        noise_floor: Deviation, in steps, added to the residuals'. It lets a map of a noise-free
            run follow a noisy one.
    """

    requires = frozenset({"labels"})
    provides = frozenset({"rigid"})

    def __init__(self, *, noise_floor: float = 0.11) -> None:
        if not 0 <= noise_floor < np.inf:
            raise ValueError(f"noise_floor must be finite and non-negative, not {noise_floor}")
        self.noise_floor = noise_floor

    def fit(self, embedded: Embedded, transitions: Transitions) -> Self:
        _refuse_driving(embedded)
        for derived in ("_wall_tree", "_deviations"):
            vars(self).pop(derived, None)
        codes, dims = transitions.codes, embedded.states.shape[1]
        before, after = embedded.states[transitions.source], embedded.states[transitions.target]
        blocked = get_failure_probabilities(embedded, transitions) > 0.5
        self.step_length_ = resolve_state_space(embedded, transitions).step_length
        is_inverse = _find_inverse_actions(
            embedded.states / self.step_length_, transitions, blocked
        )

        motions = []
        for action in range(len(is_inverse)):
            own, opposite = (codes == action) & ~blocked, is_inverse[action, codes] & ~blocked
            sources = np.vstack([before[own], after[opposite]])
            targets = np.vstack([after[own], before[opposite]])
            motions.append(_fit_motion(sources, targets, NEGLIGIBLE_STEPS * self.step_length_))
        self.rotations_, self.shifts_, residual = map(np.array, zip(*motions, strict=True))
        self.covariances_ = residual + (self.noise_floor * self.step_length_) ** 2 * np.eye(dims)

        attempts = self._encode_attempts(before, codes)
        self.walls_ = _find_walls(attempts, blocked)
        self.blocked_fraction_ = float(blocked.mean())
        return self

    def predict(self, states: Array, actions: Array) -> Array:
        codes = actions.argmax(axis=-1)
        return np.where(
            self._is_at_wall(states, codes)[:, None], states, self._apply_motions(states, codes)
        )

    def sample(self, states: Array, actions: Array, rng: np.random.Generator) -> Array:
        codes = actions.argmax(axis=-1)
        noise = np.matvec(self._deviations[codes], rng.standard_normal(states.shape))
        # The recording may not contain every wall.
        probability = np.where(
            self._is_at_wall(states, codes), WALL_PROBABILITY, self.blocked_fraction_
        )
        stays = rng.random(len(states)) < probability
        return np.where(stays[:, None], states, self._apply_motions(states, codes)) + noise

    def _apply_motions(self, states: Array, codes: Array) -> Array:
        return np.matvec(self.rotations_[codes], states) + self.shifts_[codes]

    def _encode_attempts(self, states: Array, codes: Array) -> Array:
        """States in steps, with a last column that keeps different actions apart."""
        return np.column_stack([states / self.step_length_, np.broadcast_to(codes, len(states))])

    def _is_at_wall(self, states: Array, codes: Array) -> Array:
        if not len(self.walls_):
            return np.zeros(len(states), dtype=bool)
        attempts = self._encode_attempts(states, codes)
        return self._wall_tree.query(attempts, distance_upper_bound=WALL_RADIUS_STEPS)[0] < np.inf

    @cached_property
    def _wall_tree(self) -> KDTree:
        return KDTree(self.walls_)

    @cached_property
    def _deviations(self) -> Array:
        variances, axes = np.linalg.eigh(self.covariances_)
        return axes * np.sqrt(np.maximum(variances, 0))[:, None]


def _refuse_driving(embedded: Embedded) -> None:
    motions = embedded.motions
    if motions is None or motions.turns is None:
        return
    if motions.turns.any() and motions.shifts.any():
        raise IncompatibleError(
            "procrustes cannot model an agent that both turns and shifts, since a step's direction "
            "then depends on the heading; use action_model='rigid'"
        )


def _find_inverse_actions(states: Array, transitions: Transitions, blocked: Array) -> Array:
    """(k, k) Whether two actions, one after the other, usually end where they began."""
    source, target, codes = transitions.source, transitions.target, transitions.codes
    first = np.flatnonzero((target[:-1] == source[1:]) & ~blocked[:-1] & ~blocked[1:])
    back = (
        np.linalg.norm(states[target[first + 1]] - states[source[first]], axis=1)
        < RETURN_RADIUS_STEPS
    )
    votes = np.zeros((transitions.action_set.width,) * 2)
    np.add.at(votes, (codes[first], codes[first + 1]), np.where(back, 1, -1))
    return votes + votes.T > 0


def _fit_motion(sources: Array, targets: Array, negligible: float) -> tuple[Array, Array, Array]:
    """The rotation, the shift and the covariance of the residuals."""
    identity = np.eye(sources.shape[1])
    if not len(sources):
        return identity, np.zeros(len(identity)), np.zeros_like(identity)
    start, end = sources.mean(axis=0), targets.mean(axis=0)
    sources, targets = sources - start, targets - end
    # The added identity decides only the directions in which the sources hardly spread.
    left, _, right = np.linalg.svd(targets.T @ sources / len(sources) + negligible**2 * identity)
    rotation = left @ right
    errors, shift_errors = targets - sources @ rotation.T, targets - sources
    if np.sum(shift_errors**2) <= 2 * np.sum(errors**2) + len(sources) * negligible**2:
        rotation, errors = identity, shift_errors
    return rotation, end - rotation @ start, errors.T @ errors / len(errors)


def _find_walls(attempts: Array, blocked: Array) -> Array:
    """The blocked attempts, without those that are random failures among successes."""
    candidates = np.unique(attempts[blocked], axis=0)
    failures, successes = (
        KDTree(attempts[outcome]).query_ball_point(
            candidates, WALL_RADIUS_STEPS, return_length=True
        )
        for outcome in (blocked, ~blocked)
    )
    return candidates[failures > successes]

"""An assignment of a pose to every row, and its description length."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr

from subjmap.arrays import Array
from subjmap_plugins.embeddings.lattice.grid_map import UNASSIGNED
from subjmap_plugins.embeddings.lattice.lattice import Lattice
from subjmap_plugins.embeddings.lattice.symbols import compute_group_modes, compute_group_sums
from subjmap_plugins.embeddings.lattice.transition_priors import NoiseRates, TransitionPriors

MIN_WALL_STAY_FRACTION = 0.75
"""An edge is a wall if more than this fraction of its attempts left the pose unchanged."""
HIDDEN_WALL_PROBABILITY = 0.05
UNASSIGNED_COST_NATS = 3.0
JUMP_COST_NATS = 60.0
MIN_PURITY_FRACTION = 0.8
STATE_COST_NATS = 0.03
"""Small, so that merging two aliased rooms never offsets the cost of two spurious failures."""


@dataclass(frozen=True, eq=False)
class MapHypothesis:
    """One candidate map. Its boolean properties have one entry for each row."""

    poses: Array
    lattice: Lattice
    priors: TransitionPriors

    @cached_property
    def assigned(self) -> Array:
        return self.poses != UNASSIGNED

    @cached_property
    def corrupted(self) -> Array:
        """Rows whose symbol differs from the mode at their pose."""
        return self.assigned & (
            compute_group_modes(self.poses, self.priors.symbols) != self.priors.symbols
        )

    @cached_property
    def stayed(self) -> Array:
        """Rows whose pose is unchanged although their action has a non-zero motion."""
        return self._stepped & (self.poses == self._previous_poses) & (self._increments != 0)

    @cached_property
    def collided(self) -> Array:
        """Rows whose action was taken against a wall."""
        stays, attempt_counts = (
            compute_group_sums(self._edges, self.stayed),
            compute_group_sums(self._edges),
        )
        plausible = (stays > 1) | (self.priors.wall > HIDDEN_WALL_PROBABILITY)
        return (stays > MIN_WALL_STAY_FRACTION * attempt_counts) & plausible

    @cached_property
    def failed(self) -> Array:
        return self.stayed & ~self.collided

    @cached_property
    def jumped(self) -> Array:
        """Rows that their action cannot have reached."""
        arrived = (self.poses == self._previous_poses + self._increments) & ~self.collided
        return self._stepped & ~self.stayed & ~arrived

    @cached_property
    def confirmed(self) -> Array:
        """Rows whose symbol was observed at their pose in several segments, with few exceptions."""
        genuine = self.assigned & ~self.corrupted
        rows = np.flatnonzero(genuine)
        rows = rows[np.argsort(self.poses[rows], kind="stable")]
        returned = np.zeros(len(self.poses), dtype=bool)
        returned[rows[1:]] = (np.diff(self.poses[rows]) == 0) & (
            np.diff(self.priors.segment_indices[rows]) > 0
        )
        pure = compute_group_sums(self.poses, genuine) > MIN_PURITY_FRACTION * compute_group_sums(
            self.poses
        )
        return genuine & pure & (compute_group_sums(self.poses, returned) > 0)

    @cached_property
    def size(self) -> int:
        """The number of states."""
        return len(np.unique(self.poses[self.assigned]))

    @cached_property
    def is_noise_free(self) -> bool:
        return not (~self.assigned | self.corrupted | self.failed | self.jumped).any()

    @cached_property
    def rates(self) -> NoiseRates:
        """The rates that this map implies."""
        hidden = self._first_attempts & (self.priors.wall < HIDDEN_WALL_PROBABILITY)
        return NoiseRates.from_clipped(
            self.failed.sum() / max(self._stepped.sum() - self.collided.sum(), 1),
            self.corrupted.sum() / self.assigned.sum(),
            self.collided[hidden].sum() / max(hidden.sum(), 1),
        )

    @cached_property
    def cost(self) -> float:
        """The description length in nats of the map, plus that of the experience given the map."""
        priors = self.priors
        genuine = self.assigned & ~self.corrupted
        surprisals = STATE_COST_NATS - np.log(priors.new_state_likelihood[genuine])
        symbol_cost = surprisals @ (1 / compute_group_sums(self.poses[genuine]))
        wall_probabilities = np.maximum(priors.wall, HIDDEN_WALL_PROBABILITY)
        wall_cost = -np.log(wall_probabilities[self._first_attempts & self.collided]).sum()
        starts = self.poses[self.assigned & (priors.actions < 0)]
        start_cost = len(set(starts)) * np.log(self.size)
        start_cost += np.log(len(starts) / compute_group_sums(starts)).sum()
        noise_cost = _compute_mask_cost(self.failed) + _compute_mask_cost(self.corrupted)
        noise_cost -= (
            np.log(priors.frequency[self.corrupted]).sum() - JUMP_COST_NATS * self.jumped.sum()
        )
        return float(
            symbol_cost
            + wall_cost
            + start_cost
            + noise_cost
            + UNASSIGNED_COST_NATS * (~self.assigned).sum()
        )

    @cached_property
    def _previous_poses(self) -> Array:
        return np.roll(self.poses, 1)

    @cached_property
    def _stepped(self) -> Array:
        return (self.priors.actions >= 0) & self.assigned & (self._previous_poses != UNASSIGNED)

    @cached_property
    def _increments(self) -> Array:
        return self.lattice.increments[
            self.priors.actions, self._previous_poses % self.lattice.headings
        ]

    @cached_property
    def _edges(self) -> Array:
        states = np.unique(self._previous_poses, return_inverse=True)[1]
        return np.where(self._stepped, states * len(self.lattice.turns) + self.priors.actions, -1)

    @cached_property
    def _first_attempts(self) -> Array:
        first = np.zeros(len(self.poses), dtype=bool)
        first[np.unique(self._edges, return_index=True)[1]] = True
        return first & self._stepped & (self._increments != 0)


def _compute_mask_cost(mask: Array) -> float:
    """Return the entropy code length of a boolean ``mask``, in nats."""
    return len(mask) * float(entr(mask.mean()) + entr(1 - mask.mean()))

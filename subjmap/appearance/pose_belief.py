"""A distribution over poses in a known map."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.geometry.poses import PoseSpace, states_to_poses, wrap_poses
from subjmap.localization.belief import Belief, Hypothesis

HYPOTHESIS_RADIUS_SCALES = 0.25  # in units of PoseSpace.scale


@dataclass(frozen=True, eq=False, repr=False)
class PoseBelief:
    """The posterior over poses after one or more scans. It has the members of a ``Belief``.

    Attributes:
        particles: (P, 2) or (P, 3) Poses.
        weights: (P,) Their probabilities, given that the pose is inside the map.
        lost: Whether the scans probably come from outside the map, or contradict these poses.
        outside_probability: The probability that no mapped pose produced the scan.
    """

    particles: Array
    weights: Array
    lost: bool
    _space: PoseSpace
    _state_tree: KDTree
    outside_probability: float = 0.0

    def add_outside_hypothesis(self, probability: float, *, lost: bool = False) -> Self:
        """Return a copy in which "outside the map" has ``probability``."""
        return replace(self, lost=lost or probability > 0.5, outside_probability=probability)

    @property
    def state(self) -> Array:
        """The pose at the centre of the likeliest hypothesis; never an average of several."""
        return states_to_poses(self._state_belief.state)

    @property
    def confidence(self) -> float:
        """The probability of the likeliest hypothesis, against the others and "outside"."""
        return self._state_belief.confidence * (1 - self.outside_probability)

    @property
    def nearest(self) -> int:
        """The row of the training poses that is closest to ``state``."""
        return self._state_belief.nearest

    @property
    def hypotheses(self) -> list[Hypothesis]:
        """The leading hypotheses, likeliest first, given that the pose is inside the map."""
        return [
            Hypothesis(states_to_poses(state), probability)
            for state, probability in self._state_belief.hypotheses
        ]

    @property
    def covariance(self) -> Array:
        """The expected outer product of the error in ``state``, over all hypotheses."""
        offsets = wrap_poses(self.particles - self.state)
        return (offsets.T * self.weights) @ offsets

    @property
    def uncertainty(self) -> float:
        """The expected root mean square error of the position."""
        return float(np.sqrt(np.trace(self.covariance[:2, :2])))

    @cached_property
    def _state_belief(self) -> Belief:
        states, hypothesis_spacing = (
            self._space.to_states(self.particles),
            HYPOTHESIS_RADIUS_SCALES * self._space.scale,
        )
        return Belief(states, self.weights, self.lost, hypothesis_spacing, self._state_tree)

    def __repr__(self) -> str:
        return (
            f"PoseBelief(state={self.state.round(3)}, lost={self.lost}, "
            f"confidence={self.confidence:.3f}, uncertainty={self.uncertainty:.3g})"
        )

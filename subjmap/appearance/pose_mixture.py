"""Mixtures of Gaussians over poses, as priors and as proposals for importance sampling."""

from dataclasses import dataclass

import numpy as np

from subjmap.arrays import Array
from subjmap.geometry.poses import wrap_poses


@dataclass(frozen=True, eq=False)
class PoseMixture:
    """C Gaussians with (C, p) centres and deviations, and (C,) weights that sum to 1."""

    centres: Array
    deviations: Array
    weights: Array

    @classmethod
    def from_product(
        cls, centres: Array, weights: Array, deviations: Array, deviation_weights: Array
    ) -> PoseMixture:
        """One Gaussian for every pair of a centre and a row of ``deviations``."""
        products = np.outer(weights, deviation_weights).ravel()
        return cls(
            np.repeat(centres, len(deviations), axis=0),
            np.tile(deviations, (len(centres), 1)),
            products / products.sum(),
        )

    def blend(self, other: PoseMixture, other_weight: float) -> PoseMixture:
        """Return the mixture of this one and ``other``, which gets ``other_weight``."""
        return PoseMixture(
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.deviations, other.deviations]),
            np.concatenate([(1 - other_weight) * self.weights, other_weight * other.weights]),
        )

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        # Systematic sampling of the components has lower variance than independent sampling.
        component_indices = self.weights.cumsum()[:-1].searchsorted(
            (rng.random() + np.arange(count)) / count
        )
        noise = rng.standard_normal((count, self.centres.shape[1]))
        return wrap_poses(
            self.centres[component_indices] + self.deviations[component_indices] * noise
        )

    def compute_density(self, poses: Array) -> Array:
        scaled = wrap_poses(poses[:, None] - self.centres) / self.deviations
        coefficients = self.weights / (np.sqrt(2 * np.pi) * self.deviations).prod(axis=1)
        return np.exp(-0.5 * np.einsum("ncp,ncp->nc", scaled, scaled)) @ coefficients

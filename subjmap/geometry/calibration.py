"""The transform from a map's positions to the user's frame and unit."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import null_space, orthogonal_procrustes
from scipy.special import softmax

from subjmap.arrays import Array
from subjmap.geometry.state_space import StateSpace
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as

MIN_SPREAD_STEPS = 0.5  # The RMS extent of the points along their narrowest axis.
MAX_RESIDUAL_STEPS, MAX_RESIDUAL_SPREAD_FRACTION = 2.0, 0.25
# The prior of shear and stretch is a mixture of Gaussians. Most maps have about 1%, but the
# world's axes may have different units.
STRAIN_DEVIATIONS = np.array([0.003, 0.01, 0.03, 0.1, 0.3])
STRAIN_PROBABILITIES = np.array([0.45, 0.4, 0.11, 0.02, 0.02])
NOISE_FRACTIONS = np.geomspace(1e-9, 1, 100)  # of the points' RMS extent; equally probable


@saved_as("calibration", matrix=MATRIX, offset=VECTOR, residual=float, point_count=int)
@dataclass(frozen=True, eq=False)
class Calibration:
    """World positions are ``positions @ matrix + offset``.

    Attributes:
        residual: The RMS error at the known positions, in their unit, corrected for the number of
            fitted parameters.
        point_count: The number of known positions.
    """

    matrix: Array
    offset: Array
    residual: float
    point_count: int

    @classmethod
    def fit(cls, states: Array, world: Array, space: StateSpace) -> Self:
        """Fit a similarity transform, plus as much shear and stretch as the points show."""
        positions, dims = states[:, space.position_columns], space.position_count
        _require_determined(positions / space.step_length, world)
        centred, target = positions - positions.mean(axis=0), world - world.mean(axis=0)
        matrix, degrees_of_freedom = _fit_matrix(centred, target)
        residual = np.sqrt(dims * np.square(target - centred @ matrix).sum() / degrees_of_freedom)
        offset = world.mean(axis=0) - positions.mean(axis=0) @ matrix
        calibration = cls(matrix, offset, float(residual), len(world))
        limit = max(
            MAX_RESIDUAL_STEPS * space.step_length * calibration.scale,
            MAX_RESIDUAL_SPREAD_FRACTION * np.sqrt(world.var(axis=0).sum()),
        )
        if residual > limit:
            raise ValueError(
                f"the positions do not fit those rows: the residual is {residual:.3g}, "
                f"and the limit is {limit:.3g}; check that each position belongs to its row"
            )
        return calibration

    @property
    def scale(self) -> float:
        """The length of one unit of the map, in the world's unit."""
        return float(abs(np.linalg.det(self.matrix)) ** (1 / len(self.matrix)))

    def transform_states(self, states: Array) -> Array:
        """Return the world positions of (..., dims) states."""
        return states[..., : len(self.matrix)] @ self.matrix + self.offset

    def transform_headings(self, headings: Array) -> Array:
        """Return directions in the map's plane as angles in the world's, in radians."""
        x, y = (np.stack([np.cos(headings), np.sin(headings)], axis=-1) @ self.matrix).T
        return np.arctan2(y, x)


def _fit_matrix(source: Array, target: Array) -> tuple[Array, float]:
    """Return the posterior mean map between centred points, and the residual degrees of freedom."""
    count, dims = source.shape
    rotation, trace = orthogonal_procrustes(source, target)
    similarity = rotation * trace / np.square(source).sum()
    if dims == 1:
        return similarity, max(count - 2, 1)
    # The remaining correction is linear in a scale, small rotations and the strains.
    units = np.eye(dims * dims).reshape(-1, dims, dims)
    rigid = np.array([np.eye(dims), *(units - units.mT)]).reshape(-1, dims * dims)
    design = np.kron(source @ similarity, np.eye(dims))
    strains, residuals = null_space(rigid), (target - source @ similarity).ravel()
    compensation = rigid.T @ np.linalg.pinv(design @ rigid.T, rtol=1e-9) @ design @ strains
    left, gains, right = np.linalg.svd(design @ (strains - compensation), full_matrices=False)
    along, free_count = residuals @ left, dims * (count - dims - 1)
    unexplained = np.square(residuals - left @ along).sum()

    signals = np.square(STRAIN_DEVIATIONS[:, None, None] * gains)
    noises = NOISE_FRACTIONS**2 * target.var(axis=0).sum()
    totals = signals + noises[:, None]
    deviances = (along**2 / totals + np.log(totals)).sum(axis=2)
    deviances += unexplained / noises + free_count * np.log(noises)
    weights = softmax(np.log(STRAIN_PROBABILITIES[:, None]) - deviances / 2)
    fractions = np.tensordot(weights, signals / totals, 2)
    correction = (strains - compensation) @ (fractions * along / gains @ right)
    matrix = similarity @ (np.eye(dims) + correction.reshape(dims, dims))
    return matrix, max(free_count + (1 - fractions).sum(), 1)


def _require_determined(positions_in_steps: Array, world: Array) -> None:
    count, dims = positions_in_steps.shape
    if world.shape != (count, dims):
        raise ValueError(
            f"positions have shape {world.shape}; give {dims} coordinate(s) for each of the "
            f"{count} rows, as the map has {dims} position coordinate(s)"
        )
    if count <= dims:
        raise ValueError(
            f"{count} position(s) do not determine the scale, rotation and handedness of a "
            f"{dims}-D frame; give at least {dims + 1}"
        )
    spreads, world_spreads = (
        np.linalg.svdvals(points - points.mean(axis=0)) / np.sqrt(count)
        for points in (positions_in_steps, world)
    )
    if spreads[-1] < MIN_SPREAD_STEPS or world_spreads[-1] <= 1e-6 * world_spreads[0]:
        raise ValueError(
            "the positions do not determine the frame: they coincide or are nearly collinear "
            f"({spreads[-1]:.2g} steps RMS across); choose rows that span the map"
        )

"""Refine coordinates by generalized least squares, alternating with a fit of their dynamics."""

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap_plugins.embeddings.encoder.coordinates import (
    Coordinate,
    compute_isotropic_frame,
    evaluate_drift_basis,
    reduce_angles,
)
from subjmap_plugins.embeddings.encoder.design import Design
from subjmap_plugins.embeddings.encoder.dynamics import (
    Dynamics,
    Structure,
    compute_residuals,
    fit_dynamics,
    refine_structure,
    smooth_coordinate,
)
from subjmap_plugins.embeddings.encoder.noise import ResidualNoise
from subjmap_plugins.embeddings.encoder.timeline import Timeline

# The ridge that best predicts held-out steps shrinks rarely visited regions towards the centre.
POSITION_RIDGE_FACTOR = 0.03
# The lowest fitted frequency, per step. With momentum, undetected contacts bias the lower ones.
FIRST_ORDER_CUTOFF_RADIANS, ANGLE_CUTOFF_RADIANS, POSITION_CUTOFF_RADIANS = 0.18, 0.3, 0.5
MAX_CUTOFF_CROSSOVERS = 0.5
LOOP_VARIANCE_RATIO = 300.0
LOOP_RIDGE = 1e-2
LOOP_ROUNDS = 2


class Estimate:
    """Coordinates, with the structure and the dynamics that are fitted to them."""

    def __init__(
        self, timeline: Timeline, coordinates: list[Coordinate], structure: Structure
    ) -> None:
        self.timeline, self.coordinates, self.structure = timeline, coordinates, structure
        self.dynamics = fit_dynamics(timeline, coordinates, structure)

    def smooth(self) -> list[Coordinate]:
        """Return the posterior means of the coordinates."""
        pairs = zip(self.coordinates, self.dynamics, strict=True)
        return [each._replace(values=smooth_coordinate(each, model)) for each, model in pairs]

    def measure_residual(self) -> float:
        """Return the median residual of the dynamics, in RMS controls, summed over coordinates."""
        total = 0.0
        for coordinate, model in zip(self.coordinates, self.dynamics, strict=True):
            residuals = compute_residuals(coordinate, model)[model.noise.has_equation]
            total += np.median(np.abs(residuals)) / (model.control.std() + 1e-30)
        return total

    def align_positions(self) -> Estimate:
        """Mix the positions so that the actions move them isotropically, along the axes."""
        count = sum(not each.is_angle for each in self.coordinates)
        if count < 2:
            return self
        gains = np.column_stack([each.gains for each in self.dynamics[:count]])
        frame = compute_isotropic_frame(self.timeline.unit_actions @ gains)
        if frame is None:
            return self
        positions = np.column_stack([each.values for each in self.coordinates[:count]]) @ frame
        aligned = [Coordinate(each, False) for each in positions.T]
        return Estimate(self.timeline, aligned + self.coordinates[count:], self.structure)

    def refine(self, design: Design) -> Estimate:
        """Fit each coordinate to its control, and then the dynamics to the new coordinates."""
        drift_basis = evaluate_drift_basis(self.coordinates)
        coordinates = [
            _refine_coordinate(design, each, model, drift_basis)
            for each, model in zip(self.coordinates, self.dynamics, strict=True)
        ]
        structure = refine_structure(self.timeline, coordinates, self.dynamics, self.structure)
        # The noise of the first estimates can hide which basis of a torus is the slowest.
        coordinates = reduce_angles(coordinates, self.timeline.is_valid)
        return Estimate(self.timeline, coordinates, structure)


def refine_loop(design: Design, timeline: Timeline, angle: Array) -> Coordinate:
    """Warp an angle that advances by itself, so that it advances at a uniform rate."""
    noise = ResidualNoise(timeline, 0.0, 1.0, LOOP_VARIANCE_RATIO)
    regression = design.regress_increments(noise, timeline.actions)
    for _ in range(LOOP_ROUNDS):
        angle = design.project_angle(angle)
        increments = wrap_angle(np.diff(angle))
        shortfalls = increments[timeline.is_valid].mean() - increments
        weights = regression.fit(noise.whiten(shortfalls[:, None]), LOOP_RIDGE)[0]
        angle = angle + design.evaluate(weights[:, 0])
    return Coordinate(wrap_angle(angle), True)


def _refine_coordinate(
    design: Design, coordinate: Coordinate, model: Dynamics, drift_basis: Array
) -> Coordinate:
    cutoff = FIRST_ORDER_CUTOFF_RADIANS
    if model.noise.momentum:
        cutoff = ANGLE_CUTOFF_RADIANS if coordinate.is_angle else POSITION_CUTOFF_RADIANS
        # Above this frequency the encoder's error exceeds the control's effect.
        crossover = (model.control.var() / np.min(model.noise.encoder_variance)) ** 0.25
        cutoff = min(cutoff, MAX_CUTOFF_CROSSOVERS * crossover)
    noise = model.limit_bandwidth(cutoff)
    regression = design.regress_increments(
        noise, drift_basis if model.has_drift else drift_basis[:, :1]
    )
    control = noise.whiten(model.control[:, None])
    if not coordinate.is_angle:
        weights = regression.fit(
            control, regression.select_ridge(control, 1e-3) * POSITION_RIDGE_FACTOR
        )[0]
        return Coordinate(design.evaluate(weights[:, 0]), False)
    phase = design.project_angle(smooth_coordinate(coordinate, model))
    advance = noise.whiten(wrap_angle(np.diff(phase))[:, None], subtract_momentum=True)
    shortfalls = control - advance
    weights = regression.fit(shortfalls, regression.select_ridge(shortfalls, 1e-1))[0]
    return Coordinate(wrap_angle(phase + design.evaluate(weights[:, 0])), True)

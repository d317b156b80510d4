"""Embed a recording of a continuous world."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from subjmap import Embedded, NoMapError, StateSpace
from subjmap.arrays import Array
from subjmap.components.encoder import Encoder
from subjmap.progress import report_progress
from subjmap_plugins.blank_features import find_blank_rows
from subjmap_plugins.embeddings.encoder.angles import find_slow_functions
from subjmap_plugins.embeddings.encoder.basis import KernelBasis
from subjmap_plugins.embeddings.encoder.coordinates import (
    Coordinate,
    stack_configurations,
    stack_increments,
)
from subjmap_plugins.embeddings.encoder.design import Design, KernelDesign
from subjmap_plugins.embeddings.encoder.diagnosis import describe_missing_coordinates
from subjmap_plugins.embeddings.encoder.discovery import discover_coordinates
from subjmap_plugins.embeddings.encoder.dynamics import (
    Dynamics,
    Structure,
    estimate_structure,
)
from subjmap_plugins.embeddings.encoder.encoders import (
    build_configurations,
    fit_kernel_encoder,
    split_configurations,
)
from subjmap_plugins.embeddings.encoder.goal_columns import build_goal_filter
from subjmap_plugins.embeddings.encoder.hidden_rows import interpolate_rows, select_bridged_rows
from subjmap_plugins.embeddings.encoder.metric import learn_projection
from subjmap_plugins.embeddings.encoder.refinement import Estimate, refine_loop
from subjmap_plugins.embeddings.encoder.stale_frames import find_repeated_rows, has_stale_frames
from subjmap_plugins.embeddings.encoder.timeline import Timeline
from subjmap_plugins.embeddings.encoder.velocities import find_configuration_columns

MIN_TRANSITION_COUNT = 50
MAX_FIT_ROWS = 40_000
FIRST_LANDMARK_COUNT = 416
FINAL_LANDMARK_COUNT = 640
NOMINAL_ROWS = 10_000
MAX_LANDMARK_FACTOR = 1.4
MAX_ROUNDS = 3
MIN_LINEAR_FRACTION = 0.999
MAX_LINEAR_RESIDUAL_RATIO = 1.1
HIGH_MOMENTUM = 0.75
# Of a coordinate's variance, the change in a round of refinement below which it is the last.
FIRST_TOLERANCE, FINAL_TOLERANCE = 1e-2, 1e-3
BREAK_STEP_RATIO = 4.0  # to the 95th percentile of the step length


class EncoderFit(NamedTuple):
    encoder: Encoder
    structure: Structure
    has_stale_frames: bool


def embed_continuous(features: Array, timeline: Timeline) -> Embedded:
    """Embed a recording, in which some observations may not show the agent."""
    is_hidden = find_blank_rows(features)
    if not is_hidden.any():
        return _embed_rows(features, timeline)
    visible_count = np.count_nonzero(timeline.is_valid & ~is_hidden[:-1] & ~is_hidden[1:])
    if visible_count < MIN_TRANSITION_COUNT:
        raise NoMapError(
            f"only {visible_count} transitions show the agent in both observations; "
            f"an encoder requires at least {MIN_TRANSITION_COUNT}"
        )
    rows = select_bridged_rows(is_hidden, timeline)
    bridged = replace(timeline, is_stale=is_hidden).select_rows(rows)
    embedded = _embed_rows(features[rows[bridged.find_shown_rows()]], bridged)
    details = embedded.details | {"hidden_fraction": round(float(is_hidden.mean()), 3)}
    return interpolate_rows(replace(embedded, details=details), rows, bridged, timeline)


def _embed_rows(features: Array, timeline: Timeline) -> Embedded:
    """Fit an encoder to a sample of the rows, and smooth its output on all of them."""
    rows = timeline.sample_rows(MAX_FIT_ROWS)
    sample, sample_timeline = features[rows], timeline.select_rows(rows)
    selection = build_goal_filter(sample, sample_timeline)
    selection = selection[:, find_configuration_columns(sample @ selection, sample_timeline)]
    fit = fit_encoder(sample @ selection, sample_timeline)
    encoder = replace(
        fit.encoder,
        feature_mean=sample.mean(axis=0),
        projection=selection @ fit.encoder.projection,
    )
    is_stale = find_repeated_rows(features, timeline) & fit.has_stale_frames
    timeline = replace(timeline, is_stale=timeline.is_stale | is_stale)
    radii, (momentum, delay_steps) = encoder.angle_radii, fit.structure
    encoded = split_configurations(encoder.encode(features), len(radii))
    smoothed = Estimate(timeline, encoded, fit.structure).smooth()
    position_count = len(smoothed) - len(radii)
    scales = np.array([1.0] * position_count + list(radii))
    states = build_configurations(smoothed, scales)
    steps = stack_increments(smoothed) * scales
    lengths = np.linalg.norm(steps, axis=1)
    is_break = lengths > BREAK_STEP_RATIO * np.quantile(lengths[timeline.is_valid], 0.95)
    if momentum:
        states = np.hstack([states, _assign_velocities(steps, timeline.is_valid & ~is_break)])
    errors = np.append(encoder.error[:position_count], encoder.error[position_count::2])
    return Embedded(
        states,
        state_space=StateSpace(position_count, radii, len(scales) if momentum else 0),
        encoder=encoder,
        # A lower bound: a smooth distortion is shared by the encoder and its targets.
        error_estimate=float(np.linalg.norm(errors)),
        breaks=np.flatnonzero(is_break[timeline.is_valid]),
        is_observed=~timeline.is_stale if timeline.is_stale.any() else None,
        details={
            "momentum": round(momentum, 3),
            "delay_steps": int(delay_steps),
            "stale_fraction": round(float(is_stale.mean()), 3),
        },
    )


def fit_encoder(features: Array, timeline: Timeline) -> EncoderFit:
    """Discover the coordinates, refine them, learn the kernel's metric, and refine them again."""
    report_progress("learning the encoder", 0, 3)
    design = _build_design(features, timeline, np.eye(features.shape[1]), FIRST_LANDMARK_COUNT)
    slow_functions = find_slow_functions(design)
    is_repeat = find_repeated_rows(features, timeline)
    if is_camera_stale := has_stale_frames(is_repeat, slow_functions, timeline):
        timeline = replace(timeline, is_stale=timeline.is_stale | is_repeat)
    coordinates, is_loop = discover_coordinates(design, timeline, slow_functions, features)
    if not coordinates:
        raise NoMapError(describe_missing_coordinates(slow_functions, timeline))
    report_progress("learning the encoder", 1, 3)
    if is_loop:
        loop = refine_loop(design, timeline, coordinates[0].values)
        design = _relearn_design(features, timeline, [loop])
        estimate = Estimate(
            timeline, [refine_loop(design, timeline, loop.values)], Structure(0.0, 0.0)
        )
    else:
        estimate = _initialize_estimate(timeline, coordinates)
        estimate = _refine_until_stable(estimate, design, FIRST_TOLERANCE)
        report_progress("learning the encoder", 2, 3)
        design = _relearn_design(features, timeline, estimate.smooth())
        estimate = _refine_until_stable(estimate, design, FINAL_TOLERANCE)
    linear = None if is_loop else _fit_linear_positions(estimate, design)
    estimate = linear or estimate
    smoothed = estimate.smooth()
    scales = _choose_scales(smoothed, estimate.dynamics, timeline)
    radii = tuple(scales[[each.is_angle for each in smoothed]].tolist())
    configurations = build_configurations(smoothed, scales)[timeline.find_shown_rows()]
    encoder = fit_kernel_encoder(design, features, configurations, radii, is_linear=bool(linear))
    report_progress("learning the encoder", 3, 3)
    return EncoderFit(encoder, estimate.structure, is_camera_stale)


def _assign_velocities(steps: Array, is_motion: Array) -> Array:
    """Give each row the step that reached it; failing that, the step that leaves it, or 0."""
    padded = np.pad(steps * is_motion[:, None], [(1, 1), (0, 0)])
    return np.where(np.append(False, is_motion)[:, None], padded[:-1], padded[1:])


def _initialize_estimate(timeline: Timeline, coordinates: list[Coordinate]) -> Estimate:
    structure = estimate_structure(timeline, coordinates)
    # If the observation shows the velocity, position + c * velocity fits too low a momentum.
    if structure.momentum > HIGH_MOMENTUM:
        structure = structure._replace(momentum=1.0)
    return Estimate(timeline, coordinates, structure).align_positions()


def _build_design(
    features: Array, timeline: Timeline, projection: Array, landmark_count: int
) -> KernelDesign:
    # The cost is rows times landmarks squared, so a short recording can afford more landmarks.
    factor = np.clip(np.sqrt(NOMINAL_ROWS / len(features)), 1, MAX_LANDMARK_FACTOR)
    basis = KernelBasis.fit(features, projection, int(landmark_count * factor))
    return KernelDesign(basis, features, timeline)


def _relearn_design(
    features: Array, timeline: Timeline, coordinates: list[Coordinate]
) -> KernelDesign:
    projection = learn_projection(features, stack_configurations(coordinates))
    return _build_design(features, timeline, projection, FINAL_LANDMARK_COUNT)


def _refine_until_stable(estimate: Estimate, design: Design, tolerance: float) -> Estimate:
    for _ in range(MAX_ROUNDS):
        previous, estimate = estimate, estimate.refine(design)
        before, after = (stack_configurations(each.coordinates) for each in (previous, estimate))
        before, after = before - before.mean(axis=0), after - after.mean(axis=0)
        changes = after - before @ np.linalg.lstsq(before, after)[0]
        if np.all(changes.var(axis=0) <= tolerance * after.var(axis=0)):
            break
    return estimate


def _fit_linear_positions(estimate: Estimate, design: KernelDesign) -> Estimate | None:
    """Return positions that are linear in the features, if they follow the dynamics as well.

    The kernel's functions bend a little to absorb undetected contacts, even if the observation
    holds the position itself.
    """
    if any(each.is_angle for each in estimate.coordinates):
        return None
    positions = np.column_stack([each.values for each in estimate.coordinates])
    inputs = design.linear_values.astype(np.float64)
    fitted = inputs @ np.linalg.lstsq(inputs, positions)[0]
    if np.any(fitted.var(axis=0) < MIN_LINEAR_FRACTION * positions.var(axis=0)):
        return None
    coordinates = [Coordinate(each, False) for each in fitted.T]
    linear = Estimate(estimate.timeline, coordinates, estimate.structure)
    max_residual = MAX_LINEAR_RESIDUAL_RATIO * estimate.measure_residual()
    return linear if linear.measure_residual() < max_residual else None


def _choose_scales(
    coordinates: list[Coordinate], dynamics: list[Dynamics], timeline: Timeline
) -> Array:
    """Return factors that equalize the actions' effects, and make the RMS free step 1."""
    is_free = timeline.is_valid & np.all([each.free_probability > 0.5 for each in dynamics], axis=0)
    increments = stack_increments(coordinates)[
        is_free if is_free.mean() > 0.1 else timeline.is_valid
    ]
    effects = timeline.unit_actions @ np.column_stack([each.gains for each in dynamics])
    scales = 1 / (np.linalg.norm(effects, axis=0) + 1e-30)
    return scales / np.sqrt(np.square(increments * scales).sum(axis=1).mean())

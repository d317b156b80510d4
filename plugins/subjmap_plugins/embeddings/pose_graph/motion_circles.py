"""Estimate turns from the heading alone: every loop turns by whole revolutions."""

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap_plugins.embeddings.pose_graph.motion_closure import compute_moments, fit_closure
from subjmap_plugins.embeddings.pose_graph.motion_loops import Loops
from subjmap_plugins.embeddings.pose_graph.motion_shifts import compute_turn_residuals

MIN_TURN_RADIANS = np.radians(4)
MAX_TURN_RADIANS = np.radians(185)
SCANNED_ANGLES = np.geomspace(MIN_TURN_RADIANS, MAX_TURN_RADIANS, 260, dtype=np.float32)
TURN_NOISE_FRACTION = 0.1
"""Relative turn noise, which only weights loops during initialization."""
PEAK_COUNT = 2
PEAK_DEVIATIONS = 3.0
START_COUNT = 128
ASCENT_ITERATIONS = 40
OPTIMUM_COUNT = 4
REFINEMENT_ITERATIONS = 5


def find_revolution_turns(loops: Loops, axes: list[Array], rng: np.random.Generator) -> list[Array]:
    """Return candidate (k,) turns under which loops with a net turn complete revolutions."""
    starts = [angle * axis for axis in axes for angle in _find_periodogram_peaks(loops, axis)]
    starts = _remove_duplicates(starts + _find_local_optima(loops.short, rng), 0.05)
    return _remove_duplicates([refine_turns(loops, start) for start in starts], 0.02)


def refine_turns(loops: Loops, turns: Array) -> Array:
    """Fit the inlier loops' net turns to whole revolutions, by weighted least squares."""
    counts, start, inlier_probabilities = loops.closed.counts, turns, None
    for _ in range(REFINEMENT_ITERATIONS):
        closure = fit_closure(
            loops, compute_turn_residuals(loops, turns), inlier_probabilities, rounds=2
        )
        inlier_probabilities, weights = closure.inlier_probabilities, closure.compute_weights(loops)
        residuals = wrap_angle(counts @ turns)
        revolutions = counts @ turns - residuals
        # Noise grows with the turns, which biases plain least squares towards zero.
        bias_correction = (weights @ loops.closed.usage) * start
        bias_correction *= (weights @ residuals**2) / (turns @ bias_correction + 1e-12)
        curvature, _ = compute_moments(loops, counts, loops.controls.counts, weights)
        turns = turns + np.linalg.solve(curvature, bias_correction - (weights * residuals) @ counts)
        if weights @ revolutions**2 < weights @ residuals**2:  # The angle is not identified.
            turns *= loops.compute_rms(start) / loops.compute_rms(turns)
    return turns


def _find_periodogram_peaks(loops: Loops, axis: Array) -> Array:
    """Return the angles per unit of ``axis`` at which most loops complete revolutions."""
    scans = []
    for sequences, stride in ((loops.closed, 1), (loops.controls, 3)):
        sums, usage = sequences.counts[::stride] @ axis, sequences.usage[::stride] @ axis**2
        noise = TURN_NOISE_FRACTION * np.sqrt(usage)
        not_zero = np.abs(sums) > 1 + 3.5 * noise
        phases, deviations = (
            SCANNED_ANGLES[:, None] * each[not_zero].astype(np.float32) for each in (sums, noise)
        )
        weights = np.exp(-0.5 * np.minimum(deviations**2, 30))
        scans.append(((weights * np.cos(phases)).sum(axis=1), weights.sum(axis=1) + 1e-6))
    (closed, total), (controls, control_total) = scans
    scores = (closed - controls * total / control_total) / np.sqrt(total + 1)
    peaks = 1 + np.flatnonzero(
        scores[1:-1] > np.maximum(np.maximum(scores[:-2], scores[2:]), PEAK_DEVIATIONS)
    )
    return SCANNED_ANGLES[peaks[np.argsort(-scores[peaks])[:PEAK_COUNT]]].astype(np.float64)


def _find_local_optima(loops: Loops, rng: np.random.Generator) -> list[Array]:
    """Maximize the loops' mean cosine of net turn, minus the controls', from random starts.

    This finds sets of large turns that lie along no sparse axis, such as 30°, -30° and 90°.
    """
    closed, controls = loops.closed.counts[::2], loops.controls.counts[::6]
    counts = np.vstack([closed, controls]).astype(np.float32)
    signs = np.repeat([1 / len(closed), -1 / len(controls)], [len(closed), len(controls)])
    weights = signs / np.sqrt(1 + (counts**2).sum(axis=1))
    curvature = (counts.T * np.abs(weights)) @ counts / 2
    ascent_matrix = (-np.linalg.pinv(curvature, hermitian=True) @ (counts.T * weights)).astype(
        np.float32
    )
    turns = rng.uniform(-1.5, 1.5, (counts.shape[1], START_COUNT)).astype(np.float32)
    for _ in range(ASCENT_ITERATIONS):
        turns += ascent_matrix @ np.sin(counts @ turns)
    # Without noise, multiples of the turns score equally. Prefer the smallest.
    scores = (
        signs
        @ np.cos(counts @ turns)
        * np.exp(-TURN_NOISE_FRACTION * loops.compute_rms(turns) ** 2)
    )
    scores[np.abs(loops.choices @ turns).max(axis=0) > MAX_TURN_RADIANS] = 0
    ranked = np.argsort(-scores)[: np.count_nonzero(scores > 0)]
    return _remove_duplicates(list(turns.T[ranked].astype(np.float64)), 0.2)[:OPTIMUM_COUNT]


def _remove_duplicates(candidates: list[Array], tolerance: float) -> list[Array]:
    """Drop turns that nearly repeat earlier ones, or their mirror images."""
    kept = np.empty((0, len(candidates[0]) if candidates else 0))
    for turns in candidates:
        distances = np.linalg.norm(np.vstack([kept, -kept]) - turns, axis=1)
        if np.all(distances > tolerance * np.linalg.norm(turns)):
            kept = np.vstack([kept, turns])
    return list(kept)

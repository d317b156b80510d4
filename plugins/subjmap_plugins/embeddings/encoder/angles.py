"""Candidate angles: phases of complex functions of nearly constant modulus."""

from itertools import combinations

import numpy as np
import scipy.linalg
import scipy.signal

from subjmap.arrays import Array, wrap_angle
from subjmap_plugins.embeddings.encoder.design import Design
from subjmap_plugins.embeddings.encoder.regression import maximize_ratio
from subjmap_plugins.embeddings.encoder.timeline import Timeline

SLOW_FUNCTION_COUNT = 48
SLOWNESS_RIDGE = 0.1
ACTION_FILTER_POLE = 0.8
MAX_ACTION_SIGNALS = 3
CANDIDATES_PER_SIGNAL = 3
MODULUS_ITERATIONS = 12
MAX_MODULUS_VARIATION = 0.4
DUPLICATE_COHERENCE = 0.95


def find_slow_functions(design: Design) -> Array:
    """Return the (T, K) slowest combinations of the basis functions, with unit variance."""
    roughness = (design.increments.T @ design.increments).astype(np.float64)
    size = len(roughness)
    roughness += (SLOWNESS_RIDGE * np.trace(roughness) / size + 1e-30) * np.eye(size)
    count = min(SLOW_FUNCTION_COUNT, max(size // 3, min(size, 4)))
    covariance = (design.values.T @ design.values).astype(np.float64)
    _, weights = scipy.linalg.eigh(covariance, roughness, subset_by_index=(size - count, size - 1))
    functions = design.evaluate(weights[:, ::-1])
    deviations = functions.std(axis=0)
    is_kept = deviations > 1e-4 * deviations[0]
    return functions[:, is_kept] / deviations[is_kept]


def find_candidate_angles(functions: Array, timeline: Timeline) -> list[Array]:
    """Return (T,) phases that advance with an action or with time, slowest first."""
    increments = np.diff(functions, axis=0) * timeline.is_valid[:, None]
    roughness = increments.T @ increments
    filtered = scipy.signal.lfilter([1], [1, -ACTION_FILTER_POLE], timeline.actions, axis=0)
    signals = np.column_stack([np.ones(len(timeline)), filtered])
    rotations = np.array(
        [(functions[:-1] * signal[:, None]).T @ increments for signal in signals.T]
    )
    rotations = rotations - rotations.transpose(0, 2, 1)
    flat = rotations[1:].reshape(len(rotations) - 1, roughness.size)
    leading = np.linalg.svd(flat, full_matrices=False)[2][:MAX_ACTION_SIGNALS].reshape(
        -1, *roughness.shape
    )
    # Along a diagonal of two actions their angles tie, and mix, so try each pair's diagonals too.
    diagonals = [
        first + sign * second for first, second in combinations(leading, 2) for sign in (1, -1)
    ]
    weights = np.hstack(
        [
            maximize_ratio(1j * rotation, roughness)[1][:, :CANDIDATES_PER_SIGNAL]
            for rotation in [rotations[0], *leading, *diagonals]
        ]
    )
    design = np.column_stack([functions, np.ones(len(functions))]).astype(np.float32)
    candidates = (functions @ weights).astype(np.complex64, order="C")
    for _ in range(MODULUS_ITERATIONS):
        candidates /= np.abs(candidates) + 1e-20
        candidates = (design @ (design.T @ candidates.view(np.float32) / len(design))).view(
            np.complex64
        )
    moduli = np.abs(candidates)
    variation = moduli.std(axis=0) / (moduli.mean(axis=0) + 1e-20)
    phases = np.angle(candidates[:, variation < MAX_MODULUS_VARIATION]).astype(np.float64)
    speeds = np.abs(wrap_angle(np.diff(phases, axis=0)))[timeline.is_valid].mean(axis=0)
    coherences = _measure_coherences(phases)
    distinct: list[int] = []
    for index in np.argsort(speeds):
        if np.all(coherences[index, distinct] < DUPLICATE_COHERENCE):
            distinct.append(index)
    return list(phases.T[distinct])


def _measure_coherences(phases: Array) -> Array:
    """Return 1 for phases that are equal up to a rotation or reflection, and 0 if independent."""
    units = np.exp(1j * phases)
    return np.maximum(abs(units.T @ units), abs(units.T @ units.conj())) / len(phases)

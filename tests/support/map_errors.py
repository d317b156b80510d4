"""Errors of a map against known geometry."""

import numpy as np

import subjmap
from subjmap.arrays import Array, wrap_angle
from subjmap.evaluation.metrics import align


def position_error(states: Array, positions: Array) -> float:
    return float(np.sqrt(np.mean(np.sum((align(states, positions) - positions) ** 2, axis=1))))


def heading_error(headings: Array, truth: Array) -> float:
    """In degrees, after the best rotation of the map or of its mirror image."""
    errors = []
    for gaps in (truth - headings, truth + headings):
        left = wrap_angle(gaps - np.angle(np.exp(1j * gaps).mean()))
        errors.append(np.degrees(np.sqrt(np.mean(left**2))))
    return float(min(errors))


def is_ring(observations: np.ndarray) -> bool:
    order = np.random.default_rng(0).permutation(len(observations))
    experience = subjmap.Experience(observations[order], np.zeros(len(observations) - 1, dtype=int))
    fitted = subjmap.SubjectiveMap(embedding="sde", dims=2).fit(experience)
    x, y = fitted.states[order.argsort()].T
    turns = np.angle(np.roll(x + 1j * y, -1) / (x + 1j * y))
    return bool(abs(np.sign(turns).sum()) == len(observations) and abs(turns.sum()) < 3 * np.pi)

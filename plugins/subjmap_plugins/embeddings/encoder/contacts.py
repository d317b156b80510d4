"""Classify each step of one coordinate as free motion, contact, or an outlier such as a reset."""

from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array

EM_ITERATIONS = 4
CONTACT_PRIOR_RANGE = (0.02, 0.9)
INITIAL_CONTACT_PRIOR = 0.15
OPPOSITE_WEIGHT = 2.0
OUTLIER_PRIOR = 0.01
OUTLIER_GAIN = 1.0
# The fraction of the predicted step that is completed in a contact, and its probability.
CONTACT_FRACTIONS = np.array([0.0, 0.25, 0.5, 0.75])
CONTACT_FRACTION_PROBABILITIES = np.array([0.7, 0.1, 0.1, 0.1])
MIN_NOISE_RATIO = 0.15  # to the RMS control, so that errors of the map do not pass for contacts
MEDIAN_SQUARED_T = 0.55  # of Student's t with 4 degrees of freedom


class StepClasses(NamedTuple):
    """Posterior moments for each step.

    Attributes:
        free_probability: That the step followed the model.
        outlier_probability: That the step was neither free motion nor contact.
        correction: The expected change of the predicted step by contact.
        variance: The variance of that change, and the squared size of an outlier.
        noise_variance: The scalar variance of the residual of a free step.
    """

    free_probability: Array
    outlier_probability: Array
    correction: Array
    variance: Array
    noise_variance: float


def classify_steps(
    observed: Array, predicted: Array, control: Array, is_observed: Array, neighbours: Array
) -> StepClasses:
    """Fit a mixture by expectation maximization.

    A contact shortens the ``predicted`` step. Its prior probability is its frequency among the
    ``neighbours``, the (T - 1, n) steps at similar configurations, that go in the same direction,
    less that among the others: short steps in both directions mean that the map is compressed.
    """
    residuals = (observed - predicted) * is_observed
    signs = np.sign(predicted)
    is_same = signs[neighbours] == signs[:, None]
    evidence = (np.abs(predicted) * is_observed)[neighbours]
    votes, opposite_votes = (
        each / (each.sum(axis=1, keepdims=True) + 1e-30)
        for each in (is_same * evidence, ~is_same * evidence)
    )
    shortfalls = np.outer(CONTACT_FRACTIONS - 1, predicted)
    min_variance = MIN_NOISE_RATIO**2 * np.mean(control[is_observed] ** 2) + 1e-30
    prior = np.full(len(observed), INITIAL_CONTACT_PRIOR)
    is_free = is_observed
    for iteration in range(EM_ITERATIONS):
        variance = max(np.median(residuals[is_free] ** 2) / MEDIAN_SQUARED_T, min_variance)
        wide_variance = max(np.mean(observed[is_observed] ** 2), 100 * variance)
        free = (1 - prior) * _evaluate_density(residuals, variance)
        contact = (
            prior
            * CONTACT_FRACTION_PROBABILITIES[:, None]
            * _evaluate_density((residuals - shortfalls) * is_observed, variance)
        )
        outlier = OUTLIER_PRIOR * _evaluate_density(residuals, wide_variance)
        total = free + contact.sum(axis=0) + outlier + 1e-300
        free, contact, outlier = free / total, contact / total, outlier / total
        frequencies = contact.sum(axis=0)[neighbours]
        if not iteration:
            opposite = np.vecdot(opposite_votes, frequencies)
        prior = np.clip(
            np.vecdot(votes, frequencies) - OPPOSITE_WEIGHT * opposite, *CONTACT_PRIOR_RANGE
        )
        is_free = is_observed & (free >= min(0.5, free[is_observed].max()))
    correction = np.vecdot(contact, shortfalls, axis=0)
    spread = np.maximum(np.vecdot(contact, shortfalls**2, axis=0) - correction**2, 0)
    return StepClasses(
        free,
        outlier,
        correction,
        spread + OUTLIER_GAIN * outlier * np.abs(residuals) * np.sqrt(variance),
        float(variance),
    )


def _evaluate_density(residuals: Array, variance: float) -> Array:
    """Student's t with 4 degrees of freedom, up to a constant factor."""
    base = 1 + residuals**2 / (4 * variance)
    return 1 / (base * base * np.sqrt(base * variance))

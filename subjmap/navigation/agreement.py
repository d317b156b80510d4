"""How much the features of one configuration vary, on a map with an encoder."""

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import sample_evenly
from subjmap.components.pipeline import Pipeline

MAX_ROWS, QUERY_COUNT, MIN_PAIR_COUNT = 10_000, 1000, 30
OFFSET_STEPS, MAX_DISTANCE_STEPS = 0.5, 0.7
MIN_SEPARATION_ROWS = 50
RADIUS_QUANTILE = 0.98


def estimate_agreement_radius(pipeline: Pipeline) -> float:
    """The feature distance within which separate visits to nearly one configuration lie.

    It allows for what varies everywhere, such as a velocity or a distractor in the observation,
    but not for a region where the encoder gives distinct observations one configuration.
    """
    space, rows = pipeline.state_space, sample_evenly(len(pipeline.states), MAX_ROWS)
    configurations = pipeline.states[rows, space.configuration_columns] / space.step_length
    queries = sample_evenly(len(rows), QUERY_COUNT)
    offsets = np.random.default_rng(0).standard_normal(configurations[queries].shape)
    offsets *= OFFSET_STEPS / np.linalg.norm(offsets, axis=1, keepdims=True)
    tree = KDTree(configurations, balanced_tree=False)
    first, second = rows[queries], rows[tree.query(configurations[queries] + offsets)[1]]
    is_pair = np.abs(first - second) >= MIN_SEPARATION_ROWS
    is_pair &= (
        space.compute_distances(pipeline.states[first], pipeline.states[second])
        <= MAX_DISTANCE_STEPS
    )
    if is_pair.sum() < MIN_PAIR_COUNT:
        return np.inf
    differences = pipeline.features[first[is_pair]] - pipeline.features[second[is_pair]]
    return float(np.quantile(np.linalg.norm(differences, axis=1), RADIUS_QUANTILE))

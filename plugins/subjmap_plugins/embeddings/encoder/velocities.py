"""Find the columns of a state vector that are not velocities.

A velocity follows the actions as simply as a position does, so it could pass for one.
"""

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap_plugins.embeddings.encoder.timeline import Timeline

MAX_COLUMN_COUNT = 16
MAX_ROWS = 3000
MIN_ROWS_PER_REGRESSOR = 5
MIN_EXPLAINED_FRACTION = 0.9


def find_configuration_columns(features: Array, timeline: Timeline) -> list[int]:
    """Repeatedly drop the column that the rates of change of the others explain best.

    The rates are those of single columns, and the rotation rates of pairs such as (cos, sin).
    """
    columns = list(range(features.shape[1]))
    rows = np.flatnonzero(timeline.episode_step >= 1)
    rows = rows[sample_evenly(len(rows), MAX_ROWS)]
    if (
        len(columns) > MAX_COLUMN_COUNT
        or len(rows) < MIN_ROWS_PER_REGRESSOR * (len(columns) + 1) ** 2
    ):
        return columns
    first, second = np.triu_indices(len(columns))
    current = features[rows] - features.mean(axis=0)
    rates = []
    for increments in (features[rows] - features[rows - 1], features[rows + 1] - features[rows]):
        rotations = (
            current[:, first] * increments[:, second] - current[:, second] * increments[:, first]
        )
        rates.append(np.where(first == second, increments[:, first], rotations))
    regressors = np.hstack(rates)
    regressors = (regressors - regressors.mean(axis=0)) / (regressors.std(axis=0) + 1e-30)
    gram, products = regressors.T @ regressors, regressors.T @ current
    gram += 1e-8 * len(rows) * np.eye(len(gram))

    def measure_explained_fraction(column: int) -> float:
        others = [each for each in columns if each != column]
        is_used = np.tile(np.isin(first, others) & np.isin(second, others), 2)
        product = products[is_used, column]
        explained = product @ np.linalg.solve(gram[np.ix_(is_used, is_used)], product)
        return float(explained / (len(rows) * current[:, column].var() + 1e-30))

    while len(columns) > 1:
        fraction, column = max((measure_explained_fraction(each), each) for each in columns)
        if fraction < MIN_EXPLAINED_FRACTION:
            break
        columns.remove(column)
    return columns

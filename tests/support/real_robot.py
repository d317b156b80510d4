"""Sonar forecasts for a real wall-following robot."""

import numpy as np

import subjmap
from subjmap.neighbours import nearest
from tests.support.shared_data import DATA

LOG = DATA / "actions" / "sensor_readings_24.data.gz"

HORIZON = 20

# The data's authors count four laps, yet the readings repeat six times. Both counts are measured.
SPLITS = {"three circuits": (2728, 3637), "three quarters of the log": (4092, 5456)}


def prediction_errors(split: int, stop: int) -> tuple[subjmap.SubjectiveMap, dict[str, float]]:
    """Fit the rows before ``split``, and predict the readings from there to ``stop``."""
    log = subjmap.read_experience(LOG)
    past, future = log[:split], log[split:stop]
    fitted = subjmap.SubjectiveMap().fit(past)
    states = fitted.transform(future)[:-HORIZON]
    vectors = fitted.pipeline.action_set.encode_all(future.actions)
    for ahead in range(HORIZON):
        states = fitted.pipeline.action_model.predict(states, vectors[ahead : ahead + len(states)])
    now, later = future.observations[:-HORIZON], future.observations[HORIZON:]
    similar = nearest(now, past.observations[:-HORIZON], 1)[1][:, 0]
    predictions = {
        "map": fitted.expect(states),
        "no change": now,
        "replay": past.observations[similar + HORIZON],
    }
    return fitted, {k: float(np.sqrt(np.mean((p - later) ** 2))) for k, p in predictions.items()}

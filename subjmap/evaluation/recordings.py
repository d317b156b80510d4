"""Judge a map on a recording, with or without true poses."""

from typing import Any

import numpy as np

from subjmap.arrays import Array, sample_evenly, split_blocks, wrap_angle
from subjmap.components.capabilities import InvertibleExtractor, supports
from subjmap.components.fitted_map import FittedSubjectiveMap
from subjmap.data.experience import Experience
from subjmap.evaluation.metrics import score
from subjmap.localization.localizer import iterate_beliefs

FORECAST_COUNT = 500
COMPARED_ROW_COUNT = 20


def was_fitted_to(fitted: FittedSubjectiveMap, experience: Experience) -> bool:
    """Whether the recording's rows are the map's own."""
    pipeline, observations = fitted.pipeline, experience.observations
    if observations.shape != (len(pipeline.states), *pipeline.observation_shape):
        return False
    rows = sample_evenly(len(observations), COMPARED_ROW_COUNT)
    kept = pipeline.features[rows]
    return np.allclose(pipeline.extract(observations[rows]), kept, atol=1e-3 * np.abs(kept).max())


def evaluate(
    fitted: FittedSubjectiveMap, experience: Experience, positions: Any = None, horizon: int = 10
) -> dict[str, Any]:
    """Score the states against true positions, if any, and forecasts against the observations.

    A forecast starts from the state at one row, applies the next ``horizon`` actions, and gives
    the observation expected there. Errors are root mean squares, in the observations' unit.
    """
    if horizon < 1:
        raise ValueError(f"horizon must be at least 1 step, not {horizon}")
    held_out = not was_fitted_to(fitted, experience)
    results: dict[str, Any] = {"observations": len(experience), "held_out": held_out}
    states = fitted.pipeline.states
    if held_out:
        beliefs = iterate_beliefs(fitted.pipeline, experience, fitted.seed)
        tracked, lost = zip(*((belief.state, belief.lost) for belief in beliefs), strict=True)
        states, results["lost_share"] = np.array(tracked), float(np.mean(lost))
    if positions is not None:
        results["position"] = score(*select_known_rows(states, positions))._asdict()
    if supports(fitted.pipeline.extractor, InvertibleExtractor):
        results |= _compute_forecast_errors(fitted, experience, states, horizon)
    return results


def select_known_rows(states: Array, positions: Any) -> tuple[Array, Array]:
    """Omit the rows whose true position is NaN, as readers give where a file has none."""
    positions = np.asarray(positions)
    if positions.dtype.kind != "f" or positions.shape[:1] != states.shape[:1]:
        return states, positions
    is_known = ~np.isnan(positions.reshape(len(positions), -1)).any(axis=1)
    return states[is_known], positions[is_known]


def compute_pose_errors(located: Array, poses: Array) -> dict[str, float]:
    """How far an appearance map's poses lie from the true ones, where it gave any."""
    found = np.isfinite(located).all(axis=1)
    if not found.any():
        raise ValueError("no scan has a return, so none could be located")
    located, poses = located[found], poses[found]
    distances = np.linalg.norm(located[:, :2] - poses[:, :2], axis=1)
    errors = {
        "median_error": np.median(distances),
        "mean_error": distances.mean(),
        "error_95th_percentile": np.percentile(distances, 95),
    }
    if located.shape[1] == poses.shape[1] == 3:
        turns = np.abs(wrap_angle(located[:, 2] - poses[:, 2]))
        errors["median_heading_error_degrees"] = np.degrees(np.median(turns))
    return {"located_share": float(found.mean())} | {k: float(v) for k, v in errors.items()}


def _compute_forecast_errors(
    fitted: FittedSubjectiveMap, experience: Experience, states: Array, horizon: int
) -> dict[str, Any]:
    episode, observations = experience.transitions.episode, experience.observations
    rows = np.flatnonzero(episode[:-horizon] == episode[horizon:])
    if not len(rows):
        return {}
    rows = rows[sample_evenly(len(rows), FORECAST_COUNT)]
    vectors, predicted = fitted.pipeline.action_set.encode_all(experience.actions), states[rows]
    for step in range(horizon):
        predicted = fitted.pipeline.action_model.predict(
            predicted, vectors[rows - episode[rows] + step]
        )
    squares = np.zeros(2)
    for block in split_blocks(len(rows), observations[0].size):
        truth = observations[rows[block] + horizon].astype(float)
        predictions = fitted.expect(predicted[block]), observations[rows[block]]
        squares += [np.sum((prediction - truth) ** 2) for prediction in predictions]
    error, unchanged = np.sqrt(squares / (len(rows) * observations[0].size)).tolist()
    return {"forecast": {"horizon": horizon, "error": error, "error_of_no_change": unchanged}}

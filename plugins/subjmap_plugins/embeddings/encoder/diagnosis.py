"""Name the reason why no function of the observation follows the actions."""

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.regression import compute_explained_moments
from subjmap_plugins.embeddings.encoder.timeline import MAX_DELAY_STEPS, Timeline

FUNCTION_COUNT = 12
MIN_AUTOCORRELATION = 0.9
MIN_CHANCE_RATIO = 2.0
SHIFT_FRACTIONS = (0.3, 0.5, 0.7)  # of the recording's length


def describe_missing_coordinates(slow_functions: Array, timeline: Timeline) -> str:
    """Return the message of the ``NoMapError``, given the (T, K) slowest functions."""
    if not timeline.actions.size:
        return "every step has the same action, and the observations form no loop; vary the actions"
    symptom = "no function of the observation changes by a fixed amount under an action"
    functions = slow_functions[:, :FUNCTION_COUNT]
    increments = np.diff(functions, axis=0)
    chance = max(_measure_interaction(functions, timeline, each) for each in SHIFT_FRACTIONS)
    if _measure_interaction(functions, timeline, 0) > MIN_CHANCE_RATIO * chance:
        return (
            f"{symptom}, although the actions do change the observation: their effect depends on "
            "the state, as it does with a heading or coupled joints, or distinct states look alike"
        )
    if 1 - np.mean(increments[timeline.is_valid, 0] ** 2) / 2 < MIN_AUTOCORRELATION:
        return (
            f"{symptom}, and consecutive observations are nearly unrelated; check the order of "
            "the rows, or record with smaller steps"
        )
    return (
        f"{symptom}, and the actions have no detectable effect; check that they belong to these "
        f"observations with a delay of at most {MAX_DELAY_STEPS} steps, or record more steps"
    )


def _measure_interaction(functions: Array, timeline: Timeline, shift_fraction: float) -> float:
    """Return the sum of squares of the increments that products of state and action explain.

    The previous increment is a covariate, so that an effect on the acceleration counts too.
    """
    rows = np.flatnonzero(timeline.episode_step >= 1)
    states = np.column_stack([np.ones(len(rows)), functions[rows]])
    covariates = np.hstack([states, functions[rows] - functions[rows - 1]])
    actions = np.roll(timeline.actions[rows], int(shift_fraction * len(rows)), axis=0)
    products = np.hstack([states * action[:, None] for action in actions.T])
    targets = functions[rows + 1] - functions[rows]
    with_actions, without_actions = (
        np.trace(compute_explained_moments(each.T @ each, each.T @ targets))
        for each in (np.hstack([covariates, products]), covariates)
    )
    return float(with_actions - without_actions)

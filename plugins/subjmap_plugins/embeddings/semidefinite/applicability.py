"""Test the assumptions under which the ``are`` map of a short run is a map of position.

Without a loop that contradicts it, ``are`` embeds every action as a translation and does not
correct drift. A run that drives, drifts or has undetected collisions gets a wrong map.
"""

import numpy as np

from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.semidefinite.association import NOISE_SPREAD_RATIO, Association
from subjmap_plugins.embeddings.semidefinite.feature_distances import FeatureDistances
from subjmap_plugins.embeddings.semidefinite.step_rule import assign_lattice_coordinates

MAX_SCRIPT_SEGMENTS = 10
MIN_SCRIPT_SEGMENT_STEPS = 4
MAX_DISTINCT_SEGMENT_LENGTHS = 3
MAX_TRIVIAL_STEPS = 20  # too few for a turn to displace the map by a step
MIN_NOISY_LOOP_AREA = 6  # in squared steps; a turn of 10° then opens the loop by a step
MAX_CLOSURE_STEPS = 0.5
MAX_DRIFT_STEPS = 1.0
MAX_COLLISION_STEP_FRACTION = 0.25  # of the upper quartile of the step distances


def is_scripted(transitions: Transitions) -> bool:
    """Whether the actions are a few constant segments, too long or regular for a random policy."""
    lengths = np.diff(np.flatnonzero(np.diff(transitions.codes, prepend=-1, append=-1)))
    return len(lengths) <= MAX_SCRIPT_SEGMENTS and bool(
        lengths.sum() <= MAX_TRIVIAL_STEPS
        or lengths.min() >= MIN_SCRIPT_SEGMENT_STEPS
        or (
            len(np.unique(lengths)) <= MAX_DISTINCT_SEGMENT_LENGTHS
            and lengths.mean() >= MIN_SCRIPT_SEGMENT_STEPS
        )
    )


def has_ambiguous_collisions(metric: FeatureDistances, association: Association) -> bool:
    """Whether moves that count as unblocked changed the observation only by sensor noise."""
    if association.exact or not metric.min_distance:
        return False
    noise_threshold = min(
        NOISE_SPREAD_RATIO * metric.min_distance,
        MAX_COLLISION_STEP_FRACTION * metric.upper_quartile_step,
    )
    return bool((metric.step_distances[~association.blocked] <= noise_threshold).sum() > 1)


def is_verified_lattice(metric: FeatureDistances, association: Association) -> bool:
    """Whether closed loops show that every two directions commute, with under a step of drift.

    If one direction is a turn by θ, a loop that encloses area A in the plane of the two action
    sums ends about Aθ steps from its start. A retraced path encloses no area, and proves nothing.
    """
    if assign_lattice_coordinates(metric.transitions, association) is None:
        return False
    sums = association.action_sums[:, np.ptp(association.action_sums, axis=0) > 0]
    first, last = np.nonzero(np.triu((sums[:, None] == sums).all(axis=2), 1))
    # The shoelace formula, accumulated along the path for each pair of directions.
    moments = np.cumsum(sums[:, :, None] * np.diff(sums, axis=0, prepend=0)[:, None], axis=0)
    axes, other_axes = np.triu_indices(sums.shape[1], 1)
    signed_areas = (moments - moments.mT)[:, axes, other_axes] / 2
    areas = np.abs(signed_areas[last] - signed_areas[first])
    if association.exact:  # Every loop closes, or there would be no lattice.
        return bool((areas > 0).any(axis=0).all())
    errors = metric.compute_step_ratios(first, last, association.blocked)
    closed = (areas >= MIN_NOISY_LOOP_AREA) & (errors < MAX_CLOSURE_STEPS)[:, None]
    loop_errors = errors[areas.any(axis=1)] if len(axes) else errors
    return bool(
        closed.any(axis=0).all() and len(loop_errors) and np.median(loop_errors) < MAX_DRIFT_STEPS
    )

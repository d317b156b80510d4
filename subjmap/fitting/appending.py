"""Add a little experience to an embedding by localizing it, without embedding again."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.components.pipeline import Pipeline
from subjmap.data.experience import Experience
from subjmap.localization.belief import Belief
from subjmap.localization.tracking import ActionQueue

MIN_CONFIDENCE = 0.9
MAX_UNLOCALIZED_STEPS = 30  # consecutive
MAPPED_DISTANCE_STEPS = 1.5
JUMP_STEPS, UNLOCALIZED_JUMP_STEPS = 3.0, 0.7
BLOCKED_MOVE_FRACTION = 0.3


def append_tracked(pipeline: Pipeline, added: Experience, beliefs: list[Belief]) -> Embedded | None:
    """Append the states of ``added``, or return None unless all are known and in the mapped area.

    ``beliefs`` has one entry for each of its rows.
    """
    vectors = pipeline.action_set.encode_all(added.actions)
    episodes = []
    for index, rows in enumerate(np.split(np.arange(len(added)), added.starts[1:])):
        episode = _smooth_episode(
            pipeline, beliefs[rows[0] : rows[-1] + 1], vectors[rows[:-1] - index]
        )
        if episode is None:
            return None
        episodes.append(episode)
    states, space, embedded = np.vstack(episodes), pipeline.state_space, pipeline.embedded
    columns = space.location_columns
    distances = KDTree(pipeline.states[:, columns]).query(states[:, columns])[0] / space.step_length
    if distances.max() > MAPPED_DISTANCE_STEPS:
        return None

    blocked, motions = embedded.blocked, embedded.motions
    if blocked is not None:
        before, after = states[added.transitions.source], states[added.transitions.target]
        expected = 1.0
        if motions is not None:
            moved = motions.apply_moves(before, motions.compute_moves(vectors))
            expected = space.compute_distances(before, moved)
        is_blocked = space.compute_distances(before, after) < BLOCKED_MOVE_FRACTION * expected
        blocked = np.append(blocked, is_blocked)
    is_observed = embedded.is_observed
    if is_observed is not None:
        is_observed = np.pad(is_observed, (0, len(states)), constant_values=True)
    states = np.vstack([pipeline.states, states])
    states.flags.writeable = False
    return replace(embedded, states=states, blocked=blocked, is_observed=is_observed)


def _smooth_episode(pipeline: Pipeline, beliefs: list[Belief], commands: Array) -> Array | None:
    """Return a path through ``beliefs`` that follows the ``commands``, or None if there is none."""
    localized = np.array([is_localized(belief) for belief in beliefs])
    gaps = np.diff(np.flatnonzero(localized), prepend=-1, append=len(beliefs)) - 1
    if not localized.any() or gaps.max() > MAX_UNLOCALIZED_STEPS:
        return None
    space, model = pipeline.state_space, pipeline.action_model
    states, queue = np.array([belief.state for belief in beliefs]), ActionQueue(pipeline)
    vectors = np.reshape([queue.push(command)[0] for command in commands], commands.shape)
    # Later observations decide between the hypotheses of an ambiguous belief.
    for row in np.flatnonzero(~localized[:-1])[::-1]:
        particles = beliefs[row].particles
        successors = model.predict(particles, vectors[row])
        states[row] = particles[space.compute_distances(successors, states[row + 1]).argmin()]
    jumps = space.compute_distances(model.predict(states[:-1], vectors), states[1:])
    limits = np.where(localized[:-1] & localized[1:], JUMP_STEPS, UNLOCALIZED_JUMP_STEPS)
    return states if (jumps <= limits).all() else None


def is_localized(belief: Belief) -> bool:
    return not belief.lost and belief.confidence > MIN_CONFIDENCE

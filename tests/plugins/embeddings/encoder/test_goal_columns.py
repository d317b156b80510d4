import numpy as np

import subjmap
from subjmap_plugins.embeddings.encoder.goal_columns import build_goal_filter
from subjmap_plugins.embeddings.encoder.timeline import Timeline


def test_the_goal_is_dropped_and_subtracted_from_offsets():
    rng = np.random.default_rng(0)
    positions, goals = rng.normal(size=(2000, 2)), rng.normal(size=100).repeat(20)
    features = np.column_stack([positions[:, 0], goals, positions[:, 1] - goals])
    transitions = subjmap.Transitions(rng.normal(size=(1900, 2)), np.arange(0, 2000, 20))
    filtered = features @ build_goal_filter(features, Timeline.from_transitions(transitions))
    np.testing.assert_array_equal(filtered[:, 0], positions[:, 0])
    assert (filtered - positions).std() < 0.05

from dataclasses import replace

import numpy as np
import pytest

from subjmap_plugins.embeddings.pose_graph.motion_search import learn_motions
from subjmap_plugins.embeddings.pose_graph.revisits import find_revisits
from tests.support.motion_worlds import AGENTS, measure_recovery, simulate


@pytest.mark.parametrize(
    "name",
    [
        "line",
        "space",
        "three directions",
        "unequal steps, one idle",
        "turning only, one way",
        "driving, 130°",
        "one way, 40°",
        "unequal turns, one idle",
        "car",
        "sliding and zooming",
        "all eight",
        "continuous, range 20 to 120",
        "continuous, two wheels",
    ],
)
def test_first_candidate_matches_true_motions(name):
    agent = AGENTS[name]
    agent = replace(agent, steps=agent.steps * 2 // 5, arena=agent.arena * 0.6)
    run = simulate(agent, seed=0)
    features, transitions = run.experience.observations, run.experience.transitions
    revisits = find_revisits(features.reshape(len(features), -1), transitions)
    motions = learn_motions(transitions, revisits, np.random.default_rng(0))[0].motions
    found = measure_recovery(agent, run, motions)
    assert found.right_kind
    assert found.shift_error < 0.15
    assert found.turn_error < 0.05

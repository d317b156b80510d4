import numpy as np
import pytest
from scipy.signal import lfilter

import subjmap
from subjmap_plugins.embeddings.encoder.diagnosis import describe_missing_coordinates
from subjmap_plugins.embeddings.encoder.timeline import Timeline

ROW_COUNT = 1500


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("constant", "every step has the same action"),
        ("unrelated", "no detectable effect"),
        ("shuffled", "consecutive observations are nearly unrelated"),
        ("heading", "their effect depends on the state"),
    ],
)
def test_the_message_names_the_cause(cause, message):
    rng = np.random.default_rng(0)
    speeds, turns, unrelated = rng.normal(size=(3, ROW_COUNT))
    headings = np.cumsum(0.3 * turns)
    directions = np.column_stack([np.cos(headings), np.sin(headings)])
    positions = lfilter([0, 1], [1, -0.98], speeds[:, None] * directions, axis=0)
    functions = np.hstack([positions, directions])
    functions = (functions - functions.mean(axis=0)) / functions.std(axis=0)
    if cause == "shuffled":
        functions = rng.permutation(functions)
    actions = {"constant": np.full(ROW_COUNT, 0.5), "unrelated": unrelated}.get(cause, speeds)
    timeline = Timeline.from_transitions(subjmap.Transitions(actions[:-1, None], np.array([0])))
    assert message in describe_missing_coordinates(functions, timeline)

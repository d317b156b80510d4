import numpy as np
import pytest

import subjmap
from subjmap_plugins.action_models.transition_table import TransitionTable
from tests.support.dynamic_worlds import WORLDS, fit_world


def test_probabilities_match_the_true_table_in_rarely_visited_states():
    pipeline = fit_world("frozen-lake").pipeline
    model, true_table = pipeline.action_model, WORLDS["frozen-lake"]().unwrapped.P
    cells = (model.states_ @ [4, 1]).round().astype(int)
    assert model.counts_[~model.is_terminal_].min() < 10
    for index in np.flatnonzero(~model.is_terminal_):
        for code, label in enumerate(pipeline.action_set.labels):
            probabilities, successors, *_ = zip(*true_table[cells[index]][label], strict=True)
            expected = np.bincount(successors, probabilities, 16)
            row = index, code
            found = np.bincount(cells[model.successors_[row]], model.probabilities_[row], 16)
            np.testing.assert_allclose(found, expected, atol=0.12)


def test_holes_and_the_goal_are_terminal():
    model = fit_world("frozen-lake").pipeline.action_model
    assert sorted(model.states_[model.is_terminal_] @ [4, 1]) == [5, 7, 11, 12, 15]


def test_sample_follows_the_probabilities():
    pipeline = fit_world("frozen-lake").pipeline
    left = pipeline.action_set.encode(0)
    states = pipeline.action_model.sample(np.zeros((3000, 2)), left, np.random.default_rng(0))
    np.testing.assert_allclose(states.mean(axis=0), [1 / 3, 0], atol=0.06)


def test_predict_returns_to_the_start_from_the_cliff():
    np.testing.assert_allclose(fit_world("cliff-walking").predict([2, 3], 2), [3, 0])


def test_fit_refuses_continuous_states():
    pipeline = fit_world("sliding").pipeline
    with pytest.raises(subjmap.IncompatibleError, match="discrete states"):
        TransitionTable().fit(pipeline.embedded, pipeline.transitions)

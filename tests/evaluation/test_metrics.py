import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.manifold import trustworthiness

import subjmap
from subjmap.evaluation.metrics import align

TRUTH = np.random.default_rng(0).uniform(0, 10, (400, 2))


@given(st.floats(0, 6.3), st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_any_affine_copy_of_the_truth_is_perfect(angle, scale, offset):
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    score = subjmap.score(scale * (TRUTH @ turn * [1, 3] + offset), TRUTH)
    assert score == pytest.approx((0, 1, 1), abs=1e-6)


def test_a_collapsed_map_scores_as_chance_even_on_a_smooth_path():
    path = np.cumsum(np.random.default_rng(0).normal(size=(1000, 2)), axis=0)
    score = subjmap.score(np.ones((1000, 2)), path)
    assert score.error == pytest.approx(np.sqrt(path.var(axis=0).sum()))
    assert score.r2 == pytest.approx(0, abs=1e-9)
    assert score.trustworthiness < 0.55


def test_trustworthiness_agrees_with_scikit_learn():
    states = TRUTH + np.random.default_rng(1).normal(size=TRUTH.shape)
    expected = trustworthiness(TRUTH, align(states, TRUTH), n_neighbors=10)
    assert subjmap.score(states, TRUTH).trustworthiness == pytest.approx(expected)


def test_mismatched_lengths_are_refused():
    with pytest.raises(ValueError, match="10 states cannot be matched with 400"):
        subjmap.score(TRUTH[:10], TRUTH)


@pytest.mark.parametrize(("row_count", "dims"), [(9, 8), (10, 8), (14, 8), (60, 50), (400, 300)])
def test_random_states_with_many_columns_explain_nothing(row_count, dims):
    for seed in range(20):
        states = np.random.default_rng(seed).normal(size=(row_count, dims))
        assert subjmap.score(states, TRUTH[:row_count]).r2 < 0.4


def test_error_equals_explicit_leave_one_out_alignment():
    truth = TRUTH[:30]
    states = truth + np.random.default_rng(1).normal(size=truth.shape)
    predicted = [
        align(np.delete(states, row, 0), np.delete(truth, row, 0), states[row]) for row in range(30)
    ]
    expected = np.sqrt(np.mean(np.sum((predicted - truth) ** 2, axis=1)))
    assert subjmap.score(states, truth).error == pytest.approx(expected)

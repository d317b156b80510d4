import numpy as np
import pytest

from subjmap_plugins.densities.symbol_table import SymbolTable

SYMBOLS = np.eye(3)
CELLS = np.arange(4.0)[:, None]


@pytest.fixture(scope="module")
def corridor():
    """Its cells show symbols 0, 1, 0 and 2. The first is the most visited, with one outlier."""
    cells = np.array([0] * 50 + [1, 2, 3])
    features = SYMBOLS[np.array([0, 1, 0, 2])[cells]]
    features[0] = SYMBOLS[2]
    return SymbolTable().fit(CELLS[cells], features)


def test_aliased_states_score_equally_regardless_of_visit_count(corridor):
    first, between, alias, last = corridor.log_likelihood(SYMBOLS[0], CELLS)
    assert first == alias > corridor.log_background(SYMBOLS[0]) > between == last


def test_candidates_are_states_with_matching_modal_symbol(corridor):
    assert corridor.candidates(SYMBOLS[0])[0].tolist() == [[0], [2]]
    assert corridor.candidates(SYMBOLS[2])[0].tolist() == [[3]]


def test_score_decays_with_distance_from_map(corridor):
    wrong, right, near, far = corridor.log_likelihood(SYMBOLS[2], np.array([[2], [3], [4], [9.0]]))
    assert right > near > far == wrong


def test_foreign_symbol_scores_below_background(corridor):
    foreign = np.full(3, 5.0)
    assert corridor.log_likelihood(foreign, CELLS).max() < corridor.log_background(foreign)
    assert len(corridor.candidates(foreign)[0]) == len(CELLS)

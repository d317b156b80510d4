import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjmap.data.actions import ActionSet
from subjmap.geometry.motions import Motions
from subjmap.report.action_descriptions import describe_actions


@given(st.booleans(), st.booleans(), st.booleans(), st.integers(0, 2**16))
def test_between_recovers_the_move_that_advance_made(turns, zooms, scales, seed):
    rng = np.random.default_rng(seed)
    motions = Motions(
        rng.normal(size=(3, 2)),
        rng.uniform(-3, 3, 3) if turns else None,
        rng.uniform(-0.3, 0.3, 3) if zooms else None,
        heading_radius=2.5,
        zoom_length=4.0,
        zoom_scales_shifts=scales,
    )
    before = motions.compose_states(
        rng.normal(size=(3, 2)), rng.uniform(-9, 9, 3), rng.normal(size=3)
    )
    moves = motions.compute_moves(np.eye(3))
    after = motions.apply_moves(before, moves)
    np.testing.assert_allclose(motions.compute_relative_moves(before, after), moves, atol=1e-9)


def test_a_shift_with_a_turn_is_the_chord_of_an_arc():
    motions = Motions(np.array([[np.sqrt(2), 0]]), turns=np.array([np.pi / 2]))
    after = motions.apply_moves(np.array([[0.0, 0, 1, 0]]), motions.compute_moves(np.ones(1)))
    assert after[0] == pytest.approx([1, 1, 0, 1])


def test_labels_are_described_by_what_they_do_and_undo():
    motions = Motions(
        np.array([[1, 0], [-1.02, 0], [0, 0], [0.01, 0], [0.5, 0], [0, 0]]),
        turns=np.radians([0, 0, 180, 0, 22.4, 0]),
        zooms=np.log([1, 1, 1, 1, 1, 0.8]),
    )
    assert describe_actions(motions, ActionSet(labels=tuple("abcdef"))) == {
        "a": "moves 1.0 steps; undoes 'b'",
        "b": "moves 1.0 steps; undoes 'a'",
        "c": "turns +180.0°; undoes itself",
        "d": "does nothing",
        "e": "moves 0.5 steps and turns +22.4°",
        "f": "zooms by 1.25",
    }


def test_labels_are_listed_in_sorted_order():
    motions = Motions(np.array([[1.0], [-1], [0]]))
    assert list(describe_actions(motions, ActionSet(labels=(10, 2, 1)))) == ["1", "2", "10"]


def test_continuous_actions_are_described_in_their_own_units():
    motions = Motions(np.array([[0.1, 0], [0, 0], [0, 0]]), turns=np.radians([0, 15, 0]))
    action_set = ActionSet(low=np.array([0.0, -2]), high=np.array([20.0, 2]))
    assert describe_actions(motions, action_set) == {
        "component 0": "moves 1.0 steps per 10",
        "component 1": "turns +30.0° per 2",
        "mid-range action": "moves 1.0 steps",
    }

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjmap import ActionSet, Experience, read_experience


def make_numbered_episodes(lengths):
    """Episodes whose observations are their row, and whose actions are the row that they leave."""
    bounds = np.cumsum([0, *lengths])
    rows = [np.arange(bounds[i], bounds[i + 1]) for i in range(len(lengths))]
    return Experience.concatenate(Experience(r, r[:-1], infos={"row": r}) for r in rows)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.data())
def test_slice_keeps_each_action_between_its_observations(lengths, data):
    experience = make_numbered_episodes(lengths)
    start = data.draw(st.integers(0, len(experience) - 1))
    part = experience[start : data.draw(st.integers(start + 1, len(experience)))]
    transitions = part.transitions
    assert part.observations[transitions.source].tolist() == part.actions.tolist()
    assert not np.isin(part.observations[transitions.target], experience.starts).any()
    assert np.array_equal(part.infos["row"], part.observations)


def test_episodes_inverts_concatenate():
    assert [len(episode) for episode in make_numbered_episodes([3, 1, 4]).episodes()] == [3, 1, 4]


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        ([[0.0], [np.nan], [1.0]], [0, 1], "step 1 hold nan"),
        ([[0.0], [1.0], [np.inf]], [0, 1], "step 2 hold inf"),
        ([[0], [1, 2], [3]], [0, 1], "ragged: step 1"),
        ([[0], [1], [2]], [0, 1, 2], "need 2 actions, not 3"),
        ([[0], [1], [2]], [[0.5], [np.nan]], "actions at step 1"),
        ([[0], [1], [2]], ["a", 1], "mix strings and numbers"),
        ([{"image": 0}, {"image": 1}], [0], "pick one array entry"),
        ([], [], "no steps"),
    ],
)
def test_invalid_input_names_its_cause(observations, actions, message):
    with pytest.raises(ValueError, match=message):
        Experience(observations, actions)


def test_concatenate_rejects_mixed_label_types():
    with pytest.raises(ValueError, match="different kinds"):
        Experience.concatenate([Experience([0, 1], [1]), Experience([0, 1], ["1"])])


def test_memory_map_is_not_copied(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "views.npy", "w+", np.uint8, (4, 3))
    assert np.shares_memory(Experience(mapped, [0, 0, 0]).observations, mapped)


@pytest.mark.parametrize("actions", [["b", "a"], [7, -3], [[0, 1], [2, 0]], [[0.5, 1], [-1, 0.25]]])
def test_decode_inverts_encode(actions):
    action_set = ActionSet.from_actions(Experience([0, 1, 2], actions).actions)
    for action in actions:
        assert np.array_equal(action_set.decode(action_set.encode(action)), action)


def test_unknown_action_error_lists_known_labels():
    with pytest.raises(ValueError, match=r"unknown action 'c'.*\['b', 'a'\]"):
        ActionSet.from_actions(np.array(["b", "a"])).encode("c")


def test_terminations_and_rewards_survive_slicing_concatenation_and_saving(tmp_path):
    first = Experience([0, 1, 2], [0, 1], terminated=[True], rewards=[0.5, 1.5])
    second = Experience([3, 4, 5], [1, 0], terminated=[True], rewards=[2.5, 3.5])
    Experience.concatenate([first, second]).save(tmp_path / "run.npz")
    restored = read_experience(tmp_path / "run.npz")
    assert restored.terminated.tolist() == [True, True]
    assert restored[1:5].terminated.tolist() == [True, False]
    assert restored[1:5].rewards.tolist() == [1.5, 2.5]
    assert restored[:3].terminated.tolist() == [True]
    assert restored.infos == {}

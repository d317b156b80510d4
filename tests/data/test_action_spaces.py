import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

from subjmap import ActionSet, Experience, read_experience
from subjmap.data.action_spaces import (
    convert_action,
    deserialize_space,
    flatten_action,
    serialize_space,
)

LEAVES = [
    spaces.Discrete(4),
    spaces.Discrete(3, start=-1, dtype=np.int32),
    spaces.MultiDiscrete([[2, 3], [4, 2]], dtype=np.int32),
    spaces.MultiDiscrete([5], start=[2]),
    spaces.MultiDiscrete([20, 30]),
    spaces.MultiBinary(1),
    spaces.MultiBinary((2, 2)),
    spaces.Box(-1, 1, (1, 2)),
    spaces.Box(-np.inf, np.inf, (), np.float64),
    spaces.Box(0, 255, (2,), np.uint8),
]
SPACES = st.recursive(
    st.sampled_from(LEAVES),
    lambda children: st.lists(children, min_size=1, max_size=3).flatmap(
        lambda items: st.sampled_from(
            [
                spaces.Tuple(items),
                spaces.OneOf(items),
                spaces.Dict(list(zip("zyx", items, strict=False))),
            ]
        )
    ),
    max_leaves=4,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(SPACES, st.sampled_from([5, 400]))
def test_decode_returns_the_recorded_member_of_any_space(space, count):
    space.seed(0)
    actions = [space.sample() for _ in range(count)]
    experience = Experience(np.arange(count + 1), actions, action_space=space)
    action_set = experience.transitions.action_set
    assert deserialize_space(serialize_space(space)) == space
    for action, vector in zip(actions[:5], experience.transitions.vectors, strict=False):
        np.testing.assert_array_equal(action_set.encode(action), vector)
        decoded = action_set.decode(vector)
        assert decoded in space
        np.testing.assert_array_equal(flatten_action(space, decoded), flatten_action(space, action))
    for vector in action_set.choices[:20]:
        assert action_set.decode(vector) in space
        np.testing.assert_allclose(action_set.encode(action_set.decode(vector)), vector, atol=1e-6)


def test_action_space_and_key_survive_saving_slicing_and_concatenation(tmp_path):
    space = spaces.Dict(gear=spaces.Discrete(3), speed=spaces.Box(-1, 1, (1,)))
    actions = [{"gear": gear, "speed": np.float32([gear / 4])} for gear in range(3)]
    Experience(range(4), actions, action_space=space, key="camera").save(tmp_path / "run.npz")
    restored = read_experience(tmp_path / "run.npz")
    transitions = Experience.concatenate([restored[:2], restored[1:]]).transitions
    assert transitions.observation_key == "camera"
    decoded = [transitions.action_set.decode(vector) for vector in transitions.vectors]
    assert data_equivalence(decoded, actions)


def test_categories_in_a_continuous_action_have_independent_effects():
    space = spaces.Tuple([spaces.Discrete(4), spaces.Box(-1, 1, (1,))], seed=0)
    experience = Experience(range(51), [space.sample() for _ in range(50)], action_space=space)
    vectors = experience.transitions.vectors
    assert np.linalg.matrix_rank(vectors) == vectors.shape[1] == 5


@pytest.mark.parametrize("actions", [np.eye(3), np.eye(3, dtype=int), np.arange(3)[:, None]])
def test_one_hot_rows_and_integer_columns_are_labels(actions):
    action_set = ActionSet.from_actions(actions)
    assert not action_set.continuous
    decoded = [action_set.decode(vector) for vector in action_set.choices]
    np.testing.assert_array_equal(decoded, actions.squeeze())


def test_unit_steps_in_a_signed_box_are_continuous():
    experience = Experience(range(3), np.eye(2), action_space=spaces.Box(-1, 1, (2,)))
    assert experience.transitions.action_set.continuous


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Discrete(3), 3),
        (spaces.Discrete(3), 1.5),
        (spaces.Discrete(3), "1"),
        (spaces.MultiBinary(2), [257, 0]),
        (spaces.Box(-1, 1, (2,)), [0.0, 2.0]),
        (spaces.Box(-1, 1, (2,)), [0.0]),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}),
        (spaces.OneOf([spaces.Discrete(2)]), (1, 0)),
    ],
)
def test_convert_action_rejects_nonmember(space, action):
    with pytest.raises(ValueError, match="the action"):
        convert_action(space, action)


@pytest.mark.parametrize(
    "text", ["", '["Graph"]', '["Discrete", 0, 0, "int64"]', "[" * 100_000], ids=len
)
def test_invalid_space_description_is_rejected(text):
    with pytest.raises(ValueError, match="invalid action space"):
        deserialize_space(text)

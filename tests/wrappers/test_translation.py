"""Actions of any space pass through collect, a saved map, plans, the navigator and the wrapper."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TransformAction, TransformObservation

import subjmap

UNIT = spaces.Box(-1, 1, (1,))
# Each space, and its conversion to the environment's own label or vector.
CASES = {
    "int32": (spaces.Discrete(4, start=2, dtype=np.int32), lambda a: a - 2),
    "matrix": (spaces.MultiDiscrete([[2], [2]], dtype=np.int32), lambda a: 2 * a[0, 0] + a[1, 0]),
    "nested": (
        spaces.Dict(x=spaces.Tuple([spaces.MultiBinary(1)]), y=spaces.Discrete(2)),
        lambda a: 2 * a["x"][0][0] + a["y"],
    ),
    "boxes": (spaces.Dict(x=UNIT, y=UNIT), lambda a: np.float32([a["x"][0], a["y"][0]])),
    "hybrid": (
        spaces.Tuple([spaces.Discrete(3), UNIT]),
        lambda a: np.float32([[0, -1, 1][a[0]], a[1][0]]),
    ),
}


def make_env(**settings):
    return gym.make("ImageBot-v0", actions="slide", arena=6, view=16, task="explore", **settings)


@pytest.fixture(scope="module")
def experience():
    return subjmap.collect(make_env(), 500, seed=0)


@pytest.fixture(scope="module")
def fitted(experience):
    return subjmap.SubjectiveMap().fit(experience)


@pytest.mark.parametrize("name", CASES)
def test_saved_map_drives_environment_with_its_own_spaces(name, tmp_path):
    space, convert = CASES[name]
    env = TransformAction(make_env(continuous=name in ("boxes", "hybrid")), convert, space)
    observation_space = spaces.Dict(camera=env.observation_space, battery=spaces.Discrete(2))
    env = TransformObservation(
        env, lambda image: {"camera": image, "battery": 1}, observation_space
    )
    experience = subjmap.collect(env, 600, seed=0, key="camera")
    subjmap.SubjectiveMap().fit(experience).save(tmp_path / "map.npz")
    fitted = subjmap.load(tmp_path / "map.npz")
    positions = experience.infos["pose"][:, :2] / env.unwrapped.step_length
    goal = int(np.abs(positions - 2).sum(axis=1).argmin())

    plan = fitted.plan(fitted.states[0], fitted.states[goal])
    assert plan.actions and all(action in space for action in plan.actions)
    navigator = fitted.navigator(goal_observation={"camera": experience.observations[goal]}, seed=0)
    observation, info = env.reset(seed=0)
    for _ in range(30):
        if (action := navigator.act(observation)) is None:
            break
        assert action in space
        observation, *_, info = env.step(action)
    assert np.linalg.norm(info["pose"][:2] / env.unwrapped.step_length - positions[goal]) < 1

    wrapped = subjmap.SubjectiveState(env, fitted, key="camera")
    wrapped.reset(seed=0)
    wrapped.action_space.seed(0)
    for _ in range(5):
        assert wrapped.step(wrapped.action_space.sample())[0] in wrapped.observation_space
    assert not wrapped.belief.lost


def test_missing_dict_entry_is_named(fitted):
    with pytest.raises(ValueError, match=r"\['camera'\].*'observation'"):
        fitted.localizer().reset({"camera": 0})


@pytest.mark.parametrize("table", [np.eye(4), np.arange(4)[:, None]], ids=["one-hot", "column"])
def test_logged_label_layouts_match_discrete_space(experience, fitted, table):
    logged = subjmap.Experience(experience.observations, table[experience.actions])
    envs = [
        subjmap.SubjectiveState(make_env(), each)
        for each in (fitted, subjmap.SubjectiveMap().fit(logged))
    ]
    assert envs[1].action_space == spaces.Discrete(4)
    for env in envs:
        env.reset(seed=0)
    np.testing.assert_allclose(*(env.step(2)[0] for env in envs), atol=1e-5)


def test_action_dict_survives_spec_json(fitted, tmp_path):
    fitted.save(tmp_path / "map.npz")
    env = subjmap.SubjectiveState(make_env(), str(tmp_path / "map.npz"), actions={0: 0, 2: 2})
    assert gym.make(EnvSpec.from_json(env.spec.to_json())).action_space == spaces.Discrete(2)

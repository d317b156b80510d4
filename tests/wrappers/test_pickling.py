import pickle

import gymnasium as gym
import numpy as np
import pytest

import subjmap


def make_env():
    return gym.make("ImageBot-v0", actions="slide", arena=4, view=16, task="explore")


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture(scope="module", params=["are-symbolic", "are-graph", "are-encoder"])
def fitted(request):
    experience = subjmap.collect(make_env(), 500, seed=0)
    return subjmap.SubjectiveMap(embedding=request.param, validate=False).fit(experience)


def test_unpickled_wrappers_continue_episode(fitted):
    env = subjmap.SubjectiveState(make_env(), fitted, actions={0: 0, 2: 2})
    env = subjmap.GoalShaping(env, gamma=0.99, goal_state=fitted.states[20])
    env.reset(seed=0)
    env.step(0)
    restored = copy_by_pickle(env)
    np.testing.assert_equal(restored.step(1)[:2], env.step(1)[:2])


def test_unpickled_belief_gives_same_answers(fitted):
    belief = fitted.localizer(seed=0).reset(make_env().reset(seed=0)[0])
    restored = copy_by_pickle(belief)
    for name in ("state", "nearest", "confidence", "lost"):
        np.testing.assert_equal(getattr(restored, name), getattr(belief, name))


def test_unpickled_navigator_continues_journey(fitted):
    goal = fitted.states[np.linalg.norm(fitted.states - fitted.states[0], axis=1).argmax()]
    env, navigator = make_env(), fitted.navigator(goal, seed=0)
    observation, *_ = env.step(navigator.act(env.reset(seed=0)[0]))
    action = copy_by_pickle(navigator).act(observation)
    assert action is not None
    assert action == navigator.act(observation)

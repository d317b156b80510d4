"""A map with an encoder, used in scenes that differ from the recorded ones."""

import numpy as np
import pytest

import subjmap
from subjmap_envs.camera import DEFAULT_PHOTOGRAPH, load_photograph
from tests.photo_worlds import PhotoWorld
from tests.support.dynamic_worlds import run_navigator


@pytest.fixture(scope="module")
def fitted():
    experience = subjmap.collect(PhotoWorld("marker"), 3000, seed=0)
    return subjmap.SubjectiveMap(embedding="are-encoder", validate=False).fit(experience)


def compute_lost_fraction(env, fitted):
    wrapper = subjmap.SubjectiveState(env, fitted)
    wrapper.reset(seed=1)
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 2)).repeat(5, axis=0)
    return np.mean([wrapper.step(action)[4]["subjmap"]["lost"] for action in actions])


def test_info_reports_lost_only_on_another_layout(fitted):
    transposed = np.asarray(load_photograph(DEFAULT_PHOTOGRAPH)).T
    assert compute_lost_fraction(PhotoWorld(), fitted) < 0.02
    assert compute_lost_fraction(PhotoWorld(image=transposed), fitted) > 0.9


def test_marker_in_view_causes_no_false_arrival(fitted):
    env, errors = PhotoWorld("marker"), {"arrived": [], "ambiguous": []}
    for seed in range(40):
        navigator = fitted.navigator(goal_observation=env.reset(seed=seed)[0], seed=0)
        goal = env.position
        run_navigator(navigator, env, env.reset(seed=1000 + seed)[0], 60)
        errors.get(navigator.status, []).append(np.linalg.norm(env.position - goal))
    assert len(errors["arrived"]) >= 20 and max(errors["arrived"]) < 1.5
    assert max(errors["ambiguous"]) > 1.5

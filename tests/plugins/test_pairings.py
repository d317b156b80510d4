"""Stages can be swapped: each pairing takes an agent to its goal, or is refused with the reason."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import subjmap_example

import subjmap
from subjmap.components.kinds import KINDS

REGISTRY = subjmap.Registry([subjmap_example])
OUTSIDE = [(o.kind, o.name) for o in REGISTRY.registrations if "subjmap_example" in o.provider]
BUILT_IN = [(o.kind, o.name) for o in REGISTRY.registrations if "subjmap_plugins" in o.provider]
PAIRS = [dict(pair) for pair in itertools.combinations(BUILT_IN, 2) if pair[0][0] != pair[1][0]]
REFUSED = {"scan-field": "beam geometry", "are-loop": "lap after lap"}
ACTION_FREE_EMBEDDINGS = ("pca", "sde")


def make_env():
    return gym.make("ImageBot-v0", actions="slide", arena=4, view=16, task="explore")


@pytest.fixture(scope="module")
def experience():
    return subjmap.collect(make_env(), steps=400, seed=0)


def navigate(fitted, experience):
    """Navigate to the farthest recorded state, and return the distance left and the status."""
    env, positions = make_env(), experience.infos["pose"][:, :2]
    observation, info = env.reset(seed=1)
    goal = int(np.linalg.norm(positions - info["pose"][:2], axis=1).argmax())
    navigator = fitted.navigator(goal_step=goal, seed=0)
    for _ in range(30):
        if (action := navigator.act(observation)) is None:
            break
        observation, *_, info = env.step(action)
    distance = np.linalg.norm(info["pose"][:2] - positions[goal]) / env.unwrapped.step_length
    return distance, navigator.status


@pytest.mark.parametrize("stages", [*({k: name} for k, name in OUTSIDE), dict(OUTSIDE)], ids=str)
def test_an_outside_component_navigates_before_and_after_saving(experience, stages, tmp_path):
    fitted = subjmap.SubjectiveMap(**stages, registry=REGISTRY).fit(experience)
    assert navigate(fitted, experience)[0] < 0.5
    fitted.save(tmp_path / "map.npz")
    assert navigate(subjmap.load(tmp_path / "map.npz", registry=REGISTRY), experience)[0] < 0.5


def test_the_example_has_every_kind():
    assert [kind for kind, _ in OUTSIDE] == list(KINDS)


@pytest.mark.parametrize("stages", PAIRS, ids=lambda stages: "+".join(stages.values()))
def test_every_pair_of_built_ins_works_or_is_refused(experience, stages):
    reasons = [REFUSED[name] for name in stages.values() if name in REFUSED]
    if stages.get("density") == "symbol-table" and stages.get("embedding") != "are-symbolic":
        reasons.append("lattice")
    if stages.get("density") == "encoded" and stages.get("embedding") != "are-encoder":
        reasons.append("with an encoder")
    stages = {"embedding": "are-graph", "validate": False} | stages
    if reasons:
        with pytest.raises(ValueError, match="|".join(reasons)):
            subjmap.SubjectiveMap(**stages).fit(experience)
    else:
        fitted = subjmap.SubjectiveMap(**stages).fit(experience)
        distance, status = navigate(fitted, experience)
        # Actions are no rigid motions in a map that ignores them, so there a journey may fail.
        if status == "arrived" or stages["embedding"] not in ACTION_FREE_EMBEDDINGS:
            assert distance < 1.5
        located = fitted.locate(experience.observations[::40])
        assert fitted.state_space.compute_distances(located, fitted.states[::40]).max() < 0.5


def test_stages_that_do_not_fit_are_refused_before_the_embedding_runs(experience):
    class Untouched:
        def embed(self, features, transitions, dims):
            raise AssertionError("the embedding ran")

    steering = np.random.default_rng(0).normal(size=(len(experience.actions), 2))
    with pytest.raises(subjmap.IncompatibleError, match="'procrustes' needs labelled"):
        subjmap.SubjectiveMap(embedding=Untouched(), action_model="procrustes").fit(
            subjmap.Experience(experience.observations, steering)
        )

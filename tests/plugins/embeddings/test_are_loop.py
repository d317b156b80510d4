import gymnasium as gym
import numpy as np
import pytest

import subjmap
from subjmap_plugins.embeddings.are_loop import LoopEmbedding, estimate_lap_steps, is_applicable
from tests.support import real_robot
from tests.support.embedding_worlds import record_patrol


def test_default_fit_embeds_all_episodes_on_one_circle():
    experience = subjmap.Experience.concatenate(
        [record_patrol(0), record_patrol(1, steps=300, start=2.0)]
    )
    fitted = subjmap.SubjectiveMap().fit(experience)
    assert fitted.stage_names["embedding"] == "are-loop"
    assert subjmap.score(fitted.states, experience.infos["circle"]).r2 > 0.97
    assert fitted.quality.score > 0.4
    turns = dict(zip(fitted.pipeline.action_set.labels, fitted.embedded.motions.turns, strict=True))
    # Angles measure time, so the ratio of the turns is less than the true ratio of 2.
    assert turns["fast"] > 1.05 * turns["slow"]


def test_embed_refuses_random_walk():
    env = gym.make("RangeRoom-v0", task="explore", actions="drive", action_noise=0.1)
    walk = subjmap.collect(env, steps=1500, seed=0)
    with pytest.raises(subjmap.NoMapError, match="lap after lap"):
        LoopEmbedding().embed(walk.observations, walk.transitions, None)


def test_is_applicable_rejects_periodic_illumination():
    env = gym.make("ImageBot-v0", task="explore", actions="slide", view=16, action_noise=0.1)
    walk = subjmap.collect(env, steps=1500, seed=0)
    observations = (
        walk.observations.reshape(len(walk), -1) * (2 + np.sin(np.arange(1501) / 30))[:, None]
    )
    assert estimate_lap_steps(observations, walk.transitions) is not None
    assert not is_applicable(observations, walk.transitions)


def test_is_applicable_rejects_periodic_script():
    env = gym.make("ImageBot-v0", task="explore", actions="slide", arena=48)
    square = subjmap.collect(env, script="F15 L15 B15 R15 " * 4)
    assert not is_applicable(square.observations.reshape(len(square), -1), square.transitions)


def test_wall_follower_forecast_beats_both_baselines(shared_data):
    errors = real_robot.prediction_errors(*real_robot.SPLITS["three circuits"])[1]
    assert errors["map"] < min(errors["no change"], errors["replay"])

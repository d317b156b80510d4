import numpy as np
import pytest

import subjmap
from subjmap.localization.localizer import iterate_beliefs
from tests.support.aliased_worlds import TILE_CENTRES
from tests.support.known_maps import get_known_map, make_env

WORLDS = ["photograph", "room", "driving", "steering"]


def compute_rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("name", WORLDS)
def test_global_localization_is_accurate_and_calibrated(name):
    known = get_known_map(name)
    run = known.fresh(300)
    beliefs, poses = list(iterate_beliefs(known.fitted.pipeline, run))[5:], run.infos["pose"][5:]
    assert compute_rms(known.errors(np.array([belief.state for belief in beliefs]), poses)) < 0.3
    assert np.mean([belief.lost for belief in beliefs]) < 0.02
    assert (
        np.mean(list(map(lambda b, s: b.contains(s), beliefs, known.states(poses), strict=True)))
        > 0.85
    )
    assert np.median([belief.uncertainty for belief in beliefs]) < 0.35


@pytest.mark.parametrize("name", ["photograph", "driving"])
@pytest.mark.parametrize("blank", [0, 1])
def test_tracking_tolerates_noise_and_occlusion(name, blank):
    known = get_known_map(name)
    run = known.fresh(120, sensor_noise=0.2)
    observations = run.observations.copy()
    observations[np.random.default_rng(0).random(observations.shape) < 1 / 3] = (
        blank * observations.max()
    )
    states = known.fitted.transform(subjmap.Experience(observations, run.actions))
    assert np.median(known.errors(states, run.infos["pose"])[20:]) < 0.5


@pytest.mark.parametrize("name", WORLDS)
def test_localizer_recovers_from_kidnapping(name):
    known = get_known_map(name)
    run, localizer = known.fresh(300), known.fitted.localizer(seed=0)
    localizer.reset(run.observations[0])
    for first in 1 + 20 * np.random.default_rng(0).permutation(15):
        for row in range(first, first + 10):
            belief = localizer.step(run.actions[row - 1], run.observations[row])
        assert known.errors(belief.state, run.infos["pose"][row]) < 1


def test_foreign_environment_sets_lost():
    known = get_known_map("photograph")
    run = known.fresh(60, image=np.random.default_rng(0).random((30, 30)))
    for first in range(0, 55, 5):
        assert any(
            belief.lost for belief in iterate_beliefs(known.fitted.pipeline, run[first : first + 5])
        )


def test_repeated_collisions_do_not_move_the_belief():
    known, env = get_known_map("room"), make_env("room")
    localizer = known.fitted.localizer(seed=0)
    localizer.reset(env.reset(seed=0, options={"pose": (-3.5, 0, 0)})[0])
    for _ in range(40):
        observation, *_, info = env.step(0)
        belief = localizer.step(0, observation)
    assert info["blocked"]
    assert belief.compute_probability_near(known.states(info["pose"])[0], 0.4) > 0.95


@pytest.mark.parametrize("alias", [0, 1])
def test_aliased_hypotheses_persist_until_disambiguated(alias):
    known, env = get_known_map("twins"), make_env("twins")
    named, centres = env.unwrapped.named_actions, np.array(TILE_CENTRES)
    observation, info = env.reset(seed=0, options={"pose": (*known.step * centres[alias], 0)})
    localizer = known.fitted.localizer(seed=0)
    localizer.reset(observation)
    for name in "FLBR" * 6:
        observation, *_, info = env.step(named[name])
        belief = localizer.step(named[name], observation)
    aliases = known.states(info["pose"]) - centres[alias] + centres
    assert min(belief.compute_probability_near(each, 1) for each in aliases) > 0.1
    assert np.linalg.norm(aliases - belief.state, axis=1).min() < 0.5
    for name in "FB"[alias] * 12:
        observation, *_, info = env.step(named[name])
        belief = localizer.step(named[name], observation)
    assert belief.compute_probability_near(known.states(info["pose"])[0], 1) > 0.99


def test_locate_estimates_states_of_single_observations():
    known = get_known_map("photograph")
    run = known.fresh(50)
    assert known.errors(known.fitted.locate(run.observations), run.infos["pose"]).max() < 0.5
    recorded = known.fitted.locate(known.experience.observations[:50])
    np.testing.assert_allclose(recorded, known.fitted.states[:50])


def test_transform_is_deterministic_and_resets_each_episode():
    known = get_known_map("photograph")
    run = known.fresh(200)
    both = subjmap.Experience.concatenate([run[:20], run[150:170]])
    states = known.fitted.transform(both)
    np.testing.assert_array_equal(states, known.fitted.transform(both))
    assert known.errors(states, both.infos["pose"]).max() < 0.6


def test_localizer_rejects_invalid_input():
    known = get_known_map("photograph")
    localizer, observation = known.fitted.localizer(), known.experience.observations[0]
    with pytest.raises(ValueError, match="call reset"):
        localizer.step(0, observation)
    localizer.reset(observation)
    with pytest.raises(ValueError, match="unknown action 7"):
        localizer.step(7, observation)
    with pytest.raises(ValueError, match="nan"):
        localizer.step(0, observation * np.nan)


def test_track_that_stays_in_a_repeated_tile_is_never_confident():
    known, env = get_known_map("twins"), make_env("twins")
    for seed, centre in enumerate(TILE_CENTRES * 5):
        localizer, pose = known.fitted.localizer(seed=seed), (*np.multiply(known.step, centre), 0)
        beliefs = [localizer.reset(env.reset(seed=seed, options={"pose": pose})[0])]
        beliefs += [localizer.step(action, env.step(action)[0]) for action in [0, 2, 1, 3] * 3]
        assert min(belief.outside_probability for belief in beliefs) >= 0.2

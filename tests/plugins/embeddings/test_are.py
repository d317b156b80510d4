import gymnasium as gym
import numpy as np
import pytest
import skimage.data
from scipy.spatial.distance import pdist

import subjmap
from subjmap.evaluation.metrics import align
from subjmap_plugins.embeddings import are
from subjmap_plugins.features.pca import PrincipalComponents
from tests.support.exact_runs import ScriptedRun, evaluate_localization, evaluate_plans
from tests.support.worlds import SCRIPTS


def fit_map(experience, **settings):
    return subjmap.SubjectiveMap(embedding="are", validate=False, **settings).fit(experience)


def record_exploration(steps, episode_steps=None, **settings):
    env = gym.make("ImageBot-v0", **{"task": "explore", "actions": "slide", "view": 32} | settings)
    return subjmap.collect(env, steps, seed=0, episode_steps=episode_steps)


def compute_r2(fitted, experience):
    return subjmap.score(fitted.states, experience.infos["pose"][:, :2]).r2


def is_applicable(experience):
    features = PrincipalComponents().fit(experience.observations).transform(experience.observations)
    return are.is_applicable(features, experience.transitions)


@pytest.mark.parametrize("noise", [{}, {"sensor_noise": 0.02}, {"action_noise": 0.1}])
@pytest.mark.parametrize(("script", "dims"), [("line", 1), ("turn", 2), ("A", 2)])
def test_scripts_get_their_true_shape_by_default(script, dims, noise):
    run = ScriptedRun(script, noise)
    fitted = subjmap.SubjectiveMap().fit(run.experience)
    assert fitted.stage_names["embedding"] == "are"
    assert fitted.states.shape[1] == dims
    assert run.compute_r2(fitted) >= 0.98


def test_one_unit_is_a_step_whatever_the_labels_and_the_observation_scale():
    run = ScriptedRun("A", {"step": 5})
    labels = np.array(["q", "north", "7", "F"])[run.experience.actions]
    fitted = fit_map(subjmap.Experience(run.experience.observations * 1e-6 + 3, labels))
    np.testing.assert_allclose(pdist(fitted.states), pdist(run.truth), atol=1e-4)


@pytest.mark.parametrize("script", ["A", "F10 L10"])
def test_corner_on_slanted_stripes_is_not_an_inverse_action_pair(script):
    run = ScriptedRun(script, {"image": skimage.data.coffee()})
    assert run.compute_r2(fit_map(run.experience)) >= 0.98


@pytest.mark.parametrize(("script", "turn"), [("r30", 25), ("r12 l5", 30), ("r26 l9", 14)])
def test_turns_close_into_a_circle_even_if_no_observation_repeats(script, turn):
    run = ScriptedRun(script, {"turn": turn})
    circle = np.column_stack([np.cos(run.poses[:, 2]), np.sin(run.poses[:, 2])])
    assert subjmap.score(fit_map(run.experience, dims=2).states, circle).r2 >= 0.98


@pytest.mark.parametrize("episode_steps", [None, 40])
def test_walls_and_episodes_leave_a_grid_exact(episode_steps):
    experience = record_exploration(600, episode_steps, arena=6, start="random")
    fitted = fit_map(experience)
    truth = experience.infos["pose"][:, :2] / 4
    np.testing.assert_allclose(pdist(fitted.states), pdist(truth), atol=1e-4)
    blocked = experience.infos["blocked"][experience.transitions.target]
    assert blocked.any()
    np.testing.assert_array_equal(fitted.embedded.blocked, blocked)
    first, second = fitted.embedded.revisits.T
    np.testing.assert_allclose(truth[first], truth[second], atol=1e-6)


def test_a_grid_map_localizes_new_experience_to_the_cell():
    experience = record_exploration(800, arena=6)
    fitted, test_run = fit_map(experience), record_exploration(150, 30, arena=6, start="random")
    aligned = align(fitted.states, experience.infos["pose"][:, :2], fitted.transform(test_run))
    assert np.linalg.norm(aligned - test_run.infos["pose"][:, :2], axis=1).max() / 4 < 0.3


def test_a_noisy_walk_is_mapped():
    experience = record_exploration(200, arena=24, action_noise=0.1, sensor_noise=0.01)
    assert compute_r2(fit_map(experience), experience) >= 0.95


def test_collisions_are_detected_under_action_noise():
    experience = record_exploration(200, action_noise=0.1)
    blocked = experience.infos["blocked"][1:]
    assert blocked.any()
    np.testing.assert_array_equal(fit_map(experience).embedded.blocked, blocked)


def test_textureless_region_is_not_a_wall():
    image = skimage.data.gravel().copy()
    image[:, 190:300] = 255
    run = ScriptedRun("line", {"image": image})
    assert (
        (run.experience.observations[1:] == run.experience.observations[:-1])
        .all(axis=(1, 2, 3))
        .any()
    )
    fitted = subjmap.SubjectiveMap().fit(run.experience)
    assert fitted.states.shape[1] == 1
    assert run.compute_r2(fitted) > 0.999


@pytest.mark.parametrize("script", ["line", "A"])
def test_periodic_texture_is_not_closed_into_a_cycle(script):
    run = ScriptedRun(script, {"image": skimage.data.brick()})
    assert run.compute_r2(fit_map(run.experience, dims=2)) > 0.98


def test_plans_on_the_a_take_short_cuts():
    run = ScriptedRun("A")
    assert evaluate_plans(run, fit_map(run.experience), 60).shortest == 1


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        ("A with zoom", {}),
        ("A with zoom", {"sensor_noise": 0.01}),
        ("A with zoom", {"zoom": 1.05}),
        ("forward and turn", {}),
        ("F7 r6 F7 r6 F3 r12 F4", {"turn": 30, "sensor_noise": 0.01}),
        ("F5 B1 F1 l3 r1 F5 r6 F4", {"turn": 30}),
    ],
)
def test_plans_arrive_where_actions_do_not_commute(script, settings):
    run = ScriptedRun(script, settings)
    assert evaluate_plans(run, fit_map(run.experience), 60).arrived >= 0.9


def test_a_noisy_repeat_is_localized_nearly_as_well_as_possible():
    run = ScriptedRun("A")
    assert evaluate_localization(run, [run.experience], 6).filter <= 1.3


def test_is_applicable_requires_one_short_episode():
    assert is_applicable(record_exploration(100))
    assert not is_applicable(record_exploration(100, 50))
    assert not is_applicable(record_exploration(400))


@pytest.mark.parametrize("script", [*SCRIPTS, "F10 L5", "F10 L2 B10 L2 F10"])
def test_is_applicable_to_scripts(script):
    assert is_applicable(ScriptedRun(script).experience)


@pytest.mark.parametrize("action_noise", [0, 0.1])
@pytest.mark.parametrize(
    ("steps", "seed"), [(25, 104), (40, 2), (60, 0), (100, 0), (100, 3), (100, 5)]
)
def test_is_not_applicable_to_random_driving(steps, seed, action_noise):
    settings = {"actions": "drive", "arena": 16, "view": 32, "action_noise": action_noise}
    env = gym.make("ImageBot-v0", task="explore", **settings)
    assert not is_applicable(subjmap.collect(env, steps, seed=seed))


def test_is_not_applicable_when_noise_hides_collisions():
    env = gym.make("RangeRoom-v0", task="explore", beams=60, action_noise=0.1, sensor_noise=0.01)
    assert not is_applicable(subjmap.collect(env, 100, seed=2))


def test_short_noisy_sliding_run_keeps_both_axes():
    env = gym.make("ImageBot-v0", actions="slide", arena=16, action_noise=0.1, task="explore")
    experience = subjmap.collect(env, 100, seed=1)
    fitted = subjmap.SubjectiveMap(embedding="are", validate=False).fit(experience)
    assert fitted.states.shape[1] == 2
    assert compute_r2(fitted, experience) > 0.99


def test_episodes_that_share_no_observation_are_refused():
    parts = [ScriptedRun("F5", {"start": start}).experience for start in [(-150, -150), (100, 150)]]
    with pytest.raises(subjmap.NoMapError, match="2 groups that share no observation"):
        fit_map(subjmap.Experience.concatenate(parts))


def test_aliased_states_are_refused_with_the_alternative():
    rng = np.random.default_rng(0)
    experience = subjmap.Experience(np.eye(3)[rng.integers(3, size=101)], rng.integers(2, size=100))
    with pytest.raises(subjmap.NoMapError, match="are-symbolic"):
        fit_map(experience)


def test_too_many_states_are_refused_with_the_alternative():
    observations = np.random.default_rng(0).normal(size=(1000, 30))
    with pytest.raises(ValueError, match=r"1,000 distinct states.*are-graph"):
        fit_map(subjmap.Experience(observations, np.zeros(999, dtype=int)))


@pytest.mark.parametrize("setting", ["neighbours", "solver"])
def test_unknown_settings_list_the_choices(setting):
    with pytest.raises(ValueError, match="'best'; choose from"):
        are.ActionRespectingEmbedding(**{setting: "best"})

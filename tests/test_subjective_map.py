import gymnasium as gym
import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import subjmap
from subjmap_plugins.features.pca import PrincipalComponents

NOISY = {"actions": "slide", "task": "explore", "action_noise": 0.1, "sensor_noise": 0.01}


@pytest.fixture(scope="module")
def experience():
    return subjmap.collect(gym.make("ImageBot-v0", view=32, **NOISY), steps=1200, seed=0)


@pytest.fixture(scope="module")
def fitted(experience):
    return subjmap.SubjectiveMap().fit(experience)


def r2(fitted, experience):
    return subjmap.score(fitted.states, experience.infos["pose"][:, :2]).r2


def test_defaults_recover_the_plane_and_say_what_they_found(fitted, experience):
    assert fitted.states.shape == (len(experience), 2)
    assert r2(fitted, experience) > 0.98
    assert fitted.quality.verified
    assert "embedding=are-graph" in fitted.summary()
    assert "undoes" in fitted.summary()


def test_a_short_script_gets_the_exact_embedding():
    env = gym.make("ImageBot-v0", task="explore", arena=48)
    line = subjmap.collect(env, script="F20 B10")
    fitted = subjmap.SubjectiveMap().fit(line)
    assert fitted.stage_names["embedding"] == "are"
    assert "unverified" in fitted.summary()
    assert fitted.plan(fitted.states[0], fitted.states[7]).actions == line.actions[:7].tolist()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_observations_unit_does_not_matter(fitted, experience, scale):
    scaled = subjmap.Experience(experience.observations * scale, experience.actions)
    assert subjmap.score(subjmap.SubjectiveMap().fit(scaled).states, fitted.states).r2 > 0.999


def test_the_same_seed_gives_the_same_map_however_actions_are_spelled(fitted, experience):
    renamed = subjmap.Experience(experience.observations, np.array([*"zebu"])[experience.actions])
    assert np.array_equal(subjmap.SubjectiveMap().fit(renamed).states, fitted.states)


def test_expected_observations_resemble_the_recorded_ones(fitted, experience):
    observations = experience.observations[::50].astype(float)
    assert np.std(fitted.expect(fitted.states[::50]) - observations) < 0.4 * np.std(
        observations - observations.mean(0)
    )


def test_a_scikit_learn_pipeline_serves_as_features_and_is_saved(experience, tmp_path):
    features = make_pipeline(StandardScaler(), PCA(32, random_state=0))
    fitted = subjmap.SubjectiveMap(features=features).fit(experience)
    assert r2(fitted, experience) > 0.98
    fitted.save(tmp_path / "map.npz")
    loaded = subjmap.load(tmp_path / "map.npz")
    assert np.allclose(loaded.transform(experience[:30]), fitted.transform(experience[:30]))


def test_a_function_inside_a_transformer_is_never_saved(experience, tmp_path):
    features = FunctionTransformer(lambda rows: rows[:, ::16])
    fitted = subjmap.SubjectiveMap(features=features, embedding="pca", dims=2).fit(experience[:99])
    with pytest.raises(subjmap.PluginError, match=r"cannot save .*func"):
        fitted.save(tmp_path / "map.npz")
    assert not list(tmp_path.iterdir())


def test_reusing_a_component_leaves_the_first_map_alone(experience):
    features = PrincipalComponents(components=8)
    first = subjmap.SubjectiveMap(features=features, embedding="pca", dims=2).fit(experience[:200])
    before = first.pipeline.extract(experience.observations[:5])
    subjmap.SubjectiveMap(features=features, embedding="pca", dims=2).fit(experience[900:])
    assert np.array_equal(first.pipeline.extract(experience.observations[:5]), before)


def test_progress_is_reported_and_an_interrupt_keeps_the_earlier_fit(experience):
    fitted = subjmap.SubjectiveMap(embedding="pca", dims=2).fit(experience[:100])

    def interrupt(task, done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitted.fit(experience, progress=interrupt)
    assert len(fitted.states) == 100


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.predict([0, 0], "up"), "unknown action 'up'"),
        (lambda m: m.plan([0, 0, 0], [0, 0]), "start must be 2 finite"),
        (lambda m: m.plan([0, 0], [0, np.nan]), "goal must be 2 finite"),
        (lambda m: m.localizer().reset(np.zeros((8, 8))), r"\(8, 8\).*\(32, 32, 1\)"),
        (lambda m: m.transform(np.zeros((9, 32, 32, 1))), "takes an Experience"),
        (lambda m: subjmap.SubjectiveMap().states, "not fitted"),
        (lambda m: m.fit(subjmap.Experience([[1, 2]], [])), "at least 2 observations"),
        (
            lambda m: m.fit(subjmap.Experience(np.ones((9, 3)), [0] * 8)),
            "observations are identical",
        ),
    ],
)
def test_mistakes_get_an_error_that_names_them(fitted, use, message):
    with pytest.raises(ValueError, match=message):
        use(fitted)

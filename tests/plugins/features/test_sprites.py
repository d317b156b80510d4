import numpy as np
import pytest

import subjmap
from subjmap.evaluation.metrics import score
from subjmap_plugins.features.controlled import ControlledFeatures
from tests.support import fault_worlds
from tests.support.sprite_scenes import (
    AGENT_COLOUR,
    OBJECT_COLOURS,
    OBJECT_PIXELS,
    record_scene,
    render_squares,
)


def fit_extractor(experience):
    extractor = ControlledFeatures(components=16)
    extractor.use_transitions(experience.transitions)
    return extractor.fit(experience.observations)


def test_arcade_is_mapped_and_the_saved_map_ignores_sprites(tmp_path):
    experience, positions = fault_worlds.GENERATORS["arcade"](1000, 1)
    fitted = subjmap.SubjectiveMap().fit(experience)
    assert fitted.state_space.position_count == 1
    assert score(fitted.embedded.states, positions).error < 0.1
    fitted.save(tmp_path / "map.npz")
    fresh, fresh_positions = fault_worlds.GENERATORS["arcade"](200, 2)
    states = subjmap.load(tmp_path / "map.npz").transform(fresh)
    assert score(states, fresh_positions).error < 0.1


def test_sprites_that_cross_the_agent_are_removed_and_occlusions_are_missing():
    experience, (agent, *sprites) = record_scene(["sprite"] * 3, 1000, 0)
    extractor = fit_extractor(experience)
    features = extractor.transform(experience.observations)
    expected = extractor.transform(render_squares([agent], [AGENT_COLOUR]))
    distances = np.abs(np.array(sprites) - agent).max(axis=2).min(axis=0)
    is_clear = distances > OBJECT_PIXELS + 3
    assert expected.any(axis=1).all()
    assert np.mean(np.abs(features - expected)[is_clear].max(axis=1) < 1e-4) > 0.99
    assert np.abs(features[distances < OBJECT_PIXELS / 2]).max() == 0


@pytest.mark.parametrize("kind", ["spring", "puck", "block", "attached"])
def test_object_that_the_agent_moves_indirectly_is_retained(kind):
    experience, tracks = record_scene([kind], 1000, 0)
    extractor = fit_extractor(experience)
    assert extractor.sprite_filter_ is None
    agent_only = render_squares(tracks[:1], [AGENT_COLOUR])
    changes = extractor.transform(agent_only) - extractor.transform(experience.observations)
    assert np.linalg.norm(changes, axis=1).mean() > 0.3


def test_sprite_is_removed_beside_a_retained_puck():
    experience, (agent, _, puck) = record_scene(["sprite", "puck"], 1000, 0)
    extractor = fit_extractor(experience)
    features = extractor.transform(experience.observations)
    with_puck, without_puck = (
        extractor.transform(render_squares(tracks, [AGENT_COLOUR, OBJECT_COLOURS[1]]))
        for tracks in ([agent, puck], [agent])
    )
    assert np.median(np.linalg.norm(features - with_puck, axis=1)) < 1e-4
    assert np.median(np.linalg.norm(features - without_puck, axis=1)) > 0.3


def test_nothing_is_removed_if_the_actions_move_no_object():
    experience, _ = record_scene(["sprite"], 1000, 0)
    shuffled = np.random.default_rng(0).permutation(experience.actions)
    assert (
        fit_extractor(subjmap.Experience(experience.observations, shuffled)).sprite_filter_ is None
    )

"""A refusal's first line names the true cause."""

import gymnasium as gym
import numpy as np
import pytest

import subjmap
from tests.support import fault_worlds, sprite_scenes


def fit_and_get_cause(experience):
    with pytest.raises(subjmap.NoMapError) as refusal:
        subjmap.SubjectiveMap().fit(experience)
    return str(refusal.value).splitlines()[0]


def test_components_that_move_by_themselves_are_named():
    """The features remove sprites from images, but not from a vector of their coordinates."""
    rng = np.random.default_rng(0)
    actions, agent = sprite_scenes.simulate_agent(2000, rng)
    sprite = sprite_scenes.simulate_object("sprite", agent, rng)
    experience = subjmap.Experience(np.hstack([agent, sprite]), actions)
    assert "moves by itself" in fit_and_get_cause(experience)


def test_passive_joint_is_named():
    """The action is a force on a mass, which drags a second one by a weak spring."""
    rng, positions, velocities, rows = np.random.default_rng(0), np.zeros(2), np.zeros(2), []
    forces = rng.uniform(-1, 1, (600, 1)).repeat(5, axis=0)
    for force in [*forces[:, 0], 0]:
        rows.append(positions.copy())
        spring = 0.0005 * (positions[0] - positions[1])
        velocities += [0.1 * force - 0.01 * positions[0] - 0.1 * velocities[0], 0]
        velocities[1] += spring - 0.001 * velocities[1] + rng.normal(0, 0.01)
        positions += velocities
    standardized = rows / np.std(rows, axis=0)
    observations = np.sin(standardized @ rng.normal(0, 1.5, (2, 40)) + np.arange(40))
    assert "underactuated" in fit_and_get_cause(subjmap.Experience(observations, forces))


def test_layout_that_changes_at_reset_is_named():
    rng = np.random.default_rng(0)
    runs = [
        subjmap.collect(fault_worlds.create_photo_robot(arena=6), 500, seed=seed)
        for seed in range(4)
    ]
    episodes = [
        subjmap.Experience(
            np.column_stack([positions, np.tile(rng.normal(0, 20, 8), (len(run), 1))]), run.actions
        )
        for run in runs
        for positions in [run.infos["pose"][:, :2]]
    ]
    fitted = subjmap.SubjectiveMap(features="raw", embedding=FirstColumns())
    assert (
        "changes at a reset" in fitted.fit(subjmap.Experience.concatenate(episodes)).quality.reason
    )


class FirstColumns:
    def embed(self, features, transitions, dims):
        return subjmap.Embedded(features[:, :2])


def test_cart_pole_is_not_mapped_without_its_pole():
    """The pole is a small part of the observation, but many steps long."""
    recorded = subjmap.collect(gym.make("CartPole-v1"), 4000, seed=0)
    positions = recorded.observations[:, [0, 2]] * [10, 5]
    rng = np.random.default_rng(0)
    observations = np.sin(positions @ rng.normal(0, 0.5, (2, 40)) + np.arange(40))
    experience = subjmap.Experience(observations, recorded.actions, starts=recorded.starts)
    try:
        fitted = subjmap.SubjectiveMap().fit(experience)
    except subjmap.NoMapError as refusal:
        assert "underactuated" in str(refusal).splitlines()[0]
    else:
        assert fitted.state_space.position_count == 2


def test_short_taxi_run_never_merges_distinct_observations():
    experience = subjmap.collect(gym.make("Taxi-v4"), 3000, seed=0)
    try:
        fitted = subjmap.SubjectiveMap().fit(experience)
    except subjmap.NoMapError as refusal:
        assert "record more steps" in str(refusal).splitlines()[0]
    else:
        rows = np.unique(experience.observations, return_index=True)[1]
        assert len(np.unique(fitted.states[rows].round(1), axis=0)) == len(rows)


@pytest.mark.parametrize(("world", "seed"), [("twin-rooms", 610), ("repeated-tile", 1)])
def test_encoder_that_merges_aliased_areas_is_rejected(world, seed):
    experience, positions = fault_worlds.GENERATORS[world](3000, seed)
    fitted = subjmap.SubjectiveMap(embedding="are-encoder").fit(experience)
    assert subjmap.score(fitted.states, positions).error > 1
    assert "look alike" in fitted.quality.reason

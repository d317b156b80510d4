import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import subjmap
from subjmap_plugins.embeddings import are_symbolic
from subjmap_plugins.embeddings.are_symbolic import SymbolicEmbedding, is_applicable
from tests.support import grid_worlds
from tests.support.grid_worlds import COMPASS, CORRUPTIONS, Layout

HEXAGONAL = (*COMPASS, (1, -1), (-1, 1))
CUBIC = (*np.eye(3, dtype=int), *-np.eye(3, dtype=int))


def record_random_walk(moves, shape, seed, *, steps=4000, symbols=6, floor_seed=None):
    """A random walk in a box of symbols, from a random cell."""
    floor = np.random.default_rng(seed if floor_seed is None else floor_seed).integers(
        symbols, size=shape
    )
    rng = np.random.default_rng([seed, 1])
    actions, cells = rng.integers(len(moves), size=steps), [rng.integers(shape)]
    for action in actions:
        target = cells[-1] + moves[action]
        cells.append(target if ((target >= 0) & (target < shape)).all() else cells[-1])
    observations = np.eye(symbols)[floor[tuple(np.transpose(cells))]]
    return subjmap.Experience(observations, actions, infos={"pose": cells})


def fit_embedding(experience, dims=None):
    features = experience.observations.reshape(len(experience), -1).astype(float)
    return SymbolicEmbedding().embed(features, experience.transitions, dims)


def compute_map_error(states, experience, columns=2):
    return subjmap.score(states, experience.infos["pose"][:, :columns]).error


@pytest.fixture(scope="module")
def room():
    return grid_worlds.symbol_room(0)


@pytest.fixture(scope="module")
def noisy_rooms():
    env = Layout("FourRooms", 0, failure_rate=0.02, corruption_rate=0.01)
    experience = grid_worlds.record_layout(env, steps=10_000)
    return env, experience, subjmap.SubjectiveMap().fit(experience)


def test_a_room_of_four_symbols_is_recovered_exactly(room):
    fitted = subjmap.SubjectiveMap().fit(room)
    assert grid_worlds.is_recovered_exactly(fitted, room)
    assert fitted.quality.score > 0.99


def test_unmodified_minigrid_is_mapped_exactly():
    env = gym.make("minigrid:MiniGrid-SimpleCrossingS11N5-v0")
    poses = []

    def record_pose(observation):
        poses.append(env.unwrapped.agent_pos)
        return observation

    wrapped = gym.wrappers.TransformObservation(env, record_pose, env.observation_space)
    experience = subjmap.collect(
        wrapped, 3000, seed=0, key="image", actions=[0, 1, 2], reset_seed=3
    )
    fitted = subjmap.SubjectiveMap().fit(experience)
    assert fitted.stage_names["embedding"] == "are-symbolic"
    assert fitted.states.shape[1] == 4
    assert subjmap.score(fitted.states, poses).error < 1e-6


def test_action_failures_and_corrupted_observations_are_detected(noisy_rooms):
    _, experience, fitted = noisy_rooms
    assert compute_map_error(fitted.states, experience) < 0.1
    assert 140 < fitted.embedded.details["failed actions"] < 240
    assert 70 < fitted.embedded.details["corrupted observations"] < 130


def test_the_navigator_arrives_despite_noise(noisy_rooms):
    env, experience, fitted = noisy_rooms
    poses = experience.infos["pose"]
    assert (
        sum(
            grid_worlds.run_navigation_trial(env, fitted, poses, seed).arrived for seed in range(20)
        )
        >= 19
    )


def test_save_and_load_preserve_the_map(noisy_rooms, tmp_path):
    fitted = noisy_rooms[2]
    fitted.save(tmp_path / "map.npz")
    assert subjmap.load(tmp_path / "map.npz").facts() == fitted.facts()


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_map_is_robust_to_each_corruption_type(corruption):
    env = Layout(
        "SimpleCrossingS11N5", 1, failure_rate=0.02, corruption_rate=0.01, corruptions=(corruption,)
    )
    experience = grid_worlds.record_layout(env, steps=5000, explorer=True)
    assert compute_map_error(fit_embedding(experience).states, experience) < 0.5


def test_failures_between_aliased_states_do_not_duplicate_an_open_room():
    env = Layout("Empty-16x16", 3, failure_rate=0.02, corruption_rate=0.01)
    experience = grid_worlds.record_layout(env)
    embedded = fit_embedding(experience)
    assert embedded.details["distinct states"] <= 14 * 14 * 4
    floor = grid_worlds.compute_oracle_error(env, experience)
    assert compute_map_error(embedded.states, experience) < floor + 0.1


def test_lattice_is_inferred_despite_no_op_actions():
    experience = subjmap.collect(Layout("SimpleCrossingS11N5", 0), 4000, seed=0)
    embedded = fit_embedding(experience)
    assert compute_map_error(embedded.states, experience) < 1e-6
    assert (
        np.count_nonzero(np.abs(embedded.motions.compute_moves(np.eye(7))).sum(axis=1) > 1e-9) == 3
    )


@pytest.mark.parametrize(
    ("moves", "shape"), [(((1,), (-1,)), (12,)), (HEXAGONAL, (5, 6)), (CUBIC, (3, 4, 4))]
)
def test_other_lattices_are_mapped(moves, shape):
    experience = record_random_walk(moves, shape, seed=0, steps=2500, symbols=24)
    states = fit_embedding(experience).states
    assert states.shape[1] == len(shape)
    assert compute_map_error(states, experience, len(shape)) < 0.05


@settings(max_examples=8)
@given(st.sampled_from(range(8)), st.permutations(["north", "b", "3", "?"]))
def test_map_is_invariant_to_action_labels(seed, labels):
    recorded = record_random_walk(COMPASS, (4, 5), seed, steps=2000)
    renamed = subjmap.Experience(recorded.observations, np.array(labels)[recorded.actions])
    assert subjmap.score(fit_embedding(renamed).states, fit_embedding(recorded).states).error < 0.1


def test_episodes_with_unknown_starts_join_one_map():
    episodes = [
        record_random_walk(COMPASS, (6, 8), seed, steps=400, floor_seed=0) for seed in range(12)
    ]
    experience = subjmap.Experience.concatenate(episodes)
    assert compute_map_error(fit_embedding(experience).states, experience) < 0.1


def test_episodes_in_different_layouts_are_refused():
    parts = [grid_worlds.record_layout(Layout("FourRooms", seed), 200) for seed in range(5)]
    with pytest.raises(subjmap.NoMapError, match="same layout"):
        fit_embedding(subjmap.Experience.concatenate(parts))


def test_shuffled_actions_are_refused(room, noisy_rooms):
    for recorded in (room, noisy_rooms[1]):
        actions = np.random.default_rng(0).permutation(recorded.actions)
        shuffled = subjmap.Experience(recorded.observations, actions, starts=recorded.starts)
        with pytest.raises(subjmap.NoMapError, match="action t lies between"):
            subjmap.SubjectiveMap().fit(shuffled)


def test_the_wrong_number_of_dimensions_is_refused(room):
    with pytest.raises(ValueError, match="2 dimensions, not dims=3"):
        fit_embedding(room, dims=3)


def test_is_applicable_requires_repeated_and_aliased_observations(room):
    cells = room.infos["pose"].astype(float)
    jitter = np.random.default_rng(0).normal(0, 0.01, room.observations.shape)
    assert is_applicable(room.observations, room.transitions)
    assert not is_applicable(cells, room.transitions)
    assert not is_applicable(room.observations + jitter, room.transitions)


@pytest.mark.parametrize(
    ("env_id", "env_settings"),
    [
        ("Taxi-v4", {}),
        ("CliffWalking-v1", {}),
        ("FrozenLake-v1", {}),
        ("FrozenLake-v1", {"success_rate": 0.96}),
    ],
)
def test_unaliased_non_lattice_worlds_are_refused_before_the_search(
    env_id, env_settings, monkeypatch
):
    monkeypatch.delattr(are_symbolic, "search_map")
    experience = subjmap.collect(gym.make(env_id, **env_settings), 3000, seed=0)
    features = experience.observations.reshape(len(experience), -1).astype(float)
    assert not is_applicable(features, experience.transitions)
    with pytest.raises(subjmap.NoMapError, match="lattice"):
        fit_embedding(experience)


def test_unaliased_lattice_is_mapped_on_request(room):
    experience = subjmap.Experience(room.infos["pose"][:2001], room.actions[:2000])
    states = fit_embedding(experience).states
    assert subjmap.score(states, experience.observations).error < 1e-6


def record_symbols(seed, steps, get_next_cell, shape):
    """A random walk over eight symbols, with arbitrary dynamics."""
    rng = np.random.default_rng(seed)
    floor, actions = rng.integers(8, size=shape), rng.integers(len(COMPASS), size=steps)
    cells = [rng.integers(shape)]
    for step, action in enumerate(actions):
        cells.append(get_next_cell(cells[-1] + COMPASS[action], step))
    return subjmap.Experience(np.eye(8)[floor[*np.transpose(cells)]], actions)


def test_torus_is_not_unrolled():
    experience = record_symbols(1, 600, lambda cell, _: cell % 5, (5, 5))
    with pytest.raises(subjmap.NoMapError, match="wraps around"):
        fit_embedding(experience)


def test_unmarked_resets_do_not_duplicate_the_room():
    def get_next_cell(cell, step):
        return np.array([2, 3]) if step % 400 == 399 else cell.clip(0, (5, 7))

    with pytest.raises(subjmap.NoMapError, match="region twice"):
        fit_embedding(record_symbols(0, 2000, get_next_cell, (6, 8)))

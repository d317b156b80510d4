"""Episode boundaries, row order, gaps and axes, on random walks whose moves are known."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from subjmap import Experience, read_experience

MOVES = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
ACTIONS = np.random.default_rng(1).integers(4, size=(3, 40))
ORIGINS = np.array([0.5, 300, -300])[:, None, None]
WALKS = np.insert(MOVES[ACTIONS], 0, 0, axis=1).cumsum(axis=1) + ORIGINS
ROWS = {"obs": np.concatenate(WALKS[:, :-1]), "actions": ACTIONS.ravel()}
STEPS = np.tile(np.arange(40), 3)
ONE_WALK = {"obs": WALKS[0, :-1], "actions": ACTIONS[0]}


def assert_true_moves(experience, starts):
    assert experience.starts.tolist() == starts
    transitions, observations = experience.transitions, experience.observations
    moves = observations[transitions.target] - observations[transitions.source]
    assert_allclose(moves, MOVES[experience.actions])


def take_rows(arrays, rows):
    return {name: np.asarray(values)[rows] for name, values in arrays.items()}


MARKERS = {
    **dict.fromkeys(
        ["terminated", "truncations", "isLast", "next/done", "dones_float"], STEPS == 39
    ),
    **dict.fromkeys(["is_first", "episode_starts", "reset"], STEPS == 0),
    **dict.fromkeys(["episode_index", "traj_id", "env_id"], np.repeat([7, 3, 5], 40)),
    "is_terminal": STEPS == 39,
    "TimeLimit.truncated": (STEPS == 39)[:, None],
    "episode_over": (STEPS == 39).astype(str),
    "starts": STEPS == 0,
    "terminals": STEPS[:-1] == 39,
    "not_done": STEPS != 39,
    "step_type": (STEPS > 0) + 1 * (STEPS == 39),
    "timestep": STEPS,
    "time": STEPS / 10 + np.repeat([0.001, 0.03, 0.02], 40),
    "episode_ends": [40, 80, 120],
    "ep_starts": [0, 40, 80],
    "ep_len": [40, 40, 40],
}


@pytest.mark.parametrize("name", MARKERS)
def test_each_marker_separates_episodes(name):
    assert_true_moves(read_experience(ROWS | {name: MARKERS[name]}, timing="next"), [0, 40, 80])


def test_flags_split_a_labelled_run():
    arrays = ROWS | {"run": np.ones(120, int), "done": STEPS == 39}
    assert_true_moves(read_experience(arrays, timing="next"), [0, 40, 80])


def test_done_stored_with_the_reset_observation():
    arrays = ROWS | {"dones": (STEPS == 0) & (np.arange(120) > 0)}
    assert_true_moves(read_experience(arrays, timing="next"), [0, 40, 80])


def test_next_observations_reveal_unflagged_resets_and_supply_the_final_ones():
    experience = read_experience(ROWS | {"next_obs": np.concatenate(WALKS[:, 1:])})
    assert_true_moves(experience, [0, 41, 82])


def test_reset_observations_in_next_observations_are_not_final_ones():
    arrays = ROWS | {"next_obs": np.roll(ROWS["obs"], -1, axis=0), "dones": STEPS == 39}
    assert_true_moves(read_experience(arrays), [0, 40, 80])


def test_shuffled_transitions_are_refused():
    arrays = ROWS | {"next_obs": np.concatenate(WALKS[:, 1:])}
    with pytest.raises(ValueError, match="give the transitions in time order"):
        read_experience(take_rows(arrays, np.random.default_rng(0).permutation(120)))


ORDER_KEYS = {
    "step": np.arange(40),
    "global_step": 4 * np.arange(40),
    "time": 0.05 * np.arange(40) + np.random.default_rng(0).normal(0, 0.002, 40),
    "timestamp": pd.date_range("2024-05-01 23:59:58", periods=40, freq="100ms"),
}


@pytest.mark.parametrize("name", ORDER_KEYS)
@pytest.mark.parametrize(
    ("rows", "starts"),
    [
        (np.r_[39:-1:-1], [0]),
        (np.random.default_rng(0).permutation(40), [0]),
        (np.r_[:10, 11, 10, 12:40], [0]),
        (np.r_[:10, 11:25, 30:40], [0, 10, 24]),
        (np.r_[39:19:-1, 15:-1:-1], [0, 16]),
    ],
    ids=["reversed", "shuffled", "swapped", "gaps", "reversed_with_gap"],
)
def test_counter_or_clock_restores_order_and_splits_at_gaps(name, rows, starts):
    arrays = take_rows(ONE_WALK | {name: ORDER_KEYS[name]}, rows)
    assert_true_moves(read_experience(arrays, timing="next"), starts)


@pytest.mark.parametrize("time_format", ["%Y-%m-%dT%H:%M:%S.%fZ", "%d/%m/%Y %I:%M:%S.%f %p"])
def test_text_timestamps_give_the_row_order(tmp_path, time_format):
    frame = pd.DataFrame(ONE_WALK["obs"], columns=["a", "b"])
    frame = frame.assign(action=ACTIONS[0], Timestamp=ORDER_KEYS["timestamp"].strftime(time_format))
    frame[::-1].to_csv(tmp_path / "run.csv", index=False)
    assert_true_moves(read_experience(tmp_path / "run.csv", timing="next"), [0])


def test_pandas_index_shows_removed_rows():
    frame = pd.DataFrame(ONE_WALK["obs"], columns=["a", "b"]).assign(action=ACTIONS[0])
    assert_true_moves(read_experience(frame.drop([5, 6]), timing="next"), [0, 5])


@pytest.mark.parametrize(
    "durations", [np.random.default_rng(0).exponential(size=40), 1 + 4 * (ACTIONS[0] == 0)]
)
def test_actions_of_different_durations_are_not_gaps(durations):
    assert_true_moves(read_experience(ONE_WALK | {"time": durations.cumsum()}, timing="next"), [0])


def test_with_consecutive_steps_only_a_long_pause_splits():
    times = np.cumsum(0.1 + 0.2 * (np.arange(40) == 9) + 60 * (np.arange(40) == 20))
    arrays = ONE_WALK | {"step": np.arange(40), "time": times}
    assert_true_moves(read_experience(arrays, timing="next"), [0, 20])


@pytest.mark.parametrize("labels", [("env",), ("episode", "step")])
def test_interleaved_rows_are_grouped(labels):
    columns = {"env": np.repeat([0, 1, 2], 40), "episode": np.repeat([0, 1, 2], 40), "step": STEPS}
    arrays = take_rows(ROWS | {k: columns[k] for k in labels}, STEPS.argsort(kind="stable"))
    assert_true_moves(read_experience(arrays, timing="next"), [0, 40, 80])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (take_rows(ROWS | {"step": STEPS}, STEPS.argsort()), "'step' repeats"),
        (ROWS | {"time": np.random.default_rng(0).random(120)}, "'time' is not monotonic"),
        (ONE_WALK | {"index": np.r_[39:-1:-1]}, "row index 'index' does not increase"),
        (ROWS | {"dones": np.zeros(7)}, r"'dones' has shape \(7,\)"),
        (ROWS | {"episode_lengths": [40, 40]}, "lengths sum to 80, not 120"),
        ({"obs": WALKS[0, ::-1], "actions": ACTIONS[0], "step": np.r_[40:-1:-1]}, "oldest first"),
    ],
)
def test_undetermined_order_is_refused(arrays, message):
    with pytest.raises(ValueError, match=message):
        read_experience(arrays, timing="next")


@pytest.mark.parametrize("row_count", [40, 41])
@pytest.mark.parametrize("marker", ["dones", "mask", "lengths"])
def test_padding_is_removed(marker, row_count):
    lengths, steps = np.array([[40], [10], [25]]), np.arange(40)
    markers = {"dones": steps == lengths - 1, "mask": steps < lengths, "lengths": lengths.ravel()}
    is_valid = np.arange(row_count) < lengths + row_count - 40
    arrays = {"obs": WALKS[:, :row_count] * is_valid[..., None], "actions": ACTIONS}
    experience = read_experience(arrays | {marker: markers[marker]}, timing="next")
    assert_true_moves(experience, [0, row_count, 2 * row_count - 30])
    assert len(experience) == is_valid.sum()


def test_unfilled_rows_of_a_buffer_are_removed():
    arrays = {"obs": WALKS[:, :-1], "next_obs": WALKS[:, 1:], "actions": ACTIONS[..., None]}
    padding = (0, 20), (0, 0), (0, 0)
    arrays = {name: np.pad(values.swapaxes(0, 1), padding) for name, values in arrays.items()}
    assert_true_moves(read_experience(arrays), [0, 41, 82])


@pytest.mark.parametrize("container", [list, pd.DataFrame])
def test_one_dict_per_step_keeps_vector_metadata(container):
    steps = [
        {"obs": row, "action": int(action), "done": step == 39, "pose": -row, "ids": [0] * step}
        for row, action, step in zip(*ROWS.values(), STEPS, strict=True)
    ]
    experience = read_experience(container(steps), timing="next")
    assert_true_moves(experience, [0, 40, 80])
    assert_array_equal(experience.infos["pose"], -ROWS["obs"])


def test_flag_that_stays_set_ends_one_episode():
    arrays = {"obs": np.concatenate(WALKS), "actions": ACTIONS.ravel(), "terminated": STEPS > 36}
    experience = read_experience(arrays | {"episode": np.repeat([0, 1, 2], 40)})
    assert_true_moves(experience, [0, 41, 82])
    assert experience.terminated.all()


def test_ragged_episodes():
    arrays = {"obs": [WALKS[0], WALKS[1, :11]], "actions": [ACTIONS[0], ACTIONS[1, :10]]}
    assert_true_moves(read_experience(arrays), [0, 41])


def test_ambiguous_axes_require_the_layout():
    arrays = {"obs": WALKS[:, :-1].swapaxes(0, 1), "actions": ACTIONS.T}
    with pytest.raises(ValueError, match="layout='time-first'"):
        read_experience(arrays)
    assert_true_moves(read_experience(arrays, layout="time-first", timing="next"), [0, 40, 80])


def test_channel_axis_is_not_a_batch_axis():
    arrays = {"obs": np.zeros((21, 3, 8, 8)), "actions": np.full((20, 3), 0.5)}
    assert read_experience(arrays).observations.shape == (21, 3, 8, 8)


def test_from_arrays_drops_the_action_without_a_result():
    experience = Experience.from_arrays(
        *ROWS.values(),
        terminated=np.arange(120) == 39,
        truncated=np.arange(120) == 79,
        rewards=STEPS,
        infos={"step": STEPS},
    )
    assert_true_moves(experience, [0, 40, 80])
    assert_array_equal(experience.rewards, np.tile(np.arange(39), 3))
    assert_array_equal(experience.infos["step"], STEPS)
    assert not experience.terminated.any()  # The terminal state itself was not recorded.


def test_from_arrays_names_an_array_of_another_length():
    with pytest.raises(ValueError, match="truncated must have one row per step"):
        Experience.from_arrays(*ROWS.values(), truncated=[False, True])


def test_from_arrays_does_not_copy_observations():
    assert Experience.from_arrays(*ROWS.values()).observations is ROWS["obs"]


@pytest.mark.parametrize("has_next", [False, True])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_from_arrays_follows_vector_autoreset(mode, has_next):
    envs = gym.make_vec("CartPole-v1", 3, "sync", vector_kwargs={"autoreset_mode": mode})
    envs.action_space.seed(0)
    rows, (observation, _) = [], envs.reset(seed=0)
    for _ in range(150):
        action = envs.action_space.sample()
        following, _, terminated, _, _ = envs.step(action)
        rows.append((observation, action, terminated, following))
        observation = following
    observations, actions, terminated, following = zip(*rows, strict=True)
    experience = Experience.from_arrays(
        observations,
        actions,
        terminated=terminated,
        next_observations=following if has_next else None,
    )
    before = experience.observations[experience.transitions.source]
    after = experience.observations[experience.transitions.target]
    assert len(before) > 400
    assert_allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-5)  # Euler's method
    assert_array_equal(after[:, 1] > before[:, 1], experience.actions)
    assert experience.terminated.any() == (mode == "NextStep")

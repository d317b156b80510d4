import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import Autoreset, TransformAction, TransformObservation
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.env_checker import check_env as check_for_sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import subjmap
from subjmap.wrappers import GoalShaping, SubjectiveState

F, B, L, R = range(4)
make_grid_env = partial(gym.make, "subjmap:ImageBot-v0", actions="slide", arena=4, view=16, step=4)


@pytest.fixture(scope="module")
def experience():
    return subjmap.collect(make_grid_env(task="explore"), 500, seed=0)


@pytest.fixture(scope="module")
def fitted(experience):
    return subjmap.SubjectiveMap(embedding="are").fit(experience)


@pytest.fixture(scope="module")
def path(fitted, tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "map.npz"
    fitted.save(path)
    return path


def refit_with_actions(experience, actions):
    relabelled = subjmap.Experience(experience.observations, actions)
    return subjmap.SubjectiveMap(embedding="are").fit(relabelled)


def measure_position_error(env, steps=60):
    """In steps, after alignment."""
    run = subjmap.collect(env, steps, seed=1)
    assert np.abs(run.observations).max() <= 1
    positions = run.infos["pose"][:, :2] / env.unwrapped.step_length
    return subjmap.score(run.observations, positions).error


def test_state_tracks_true_position(fitted):
    env = SubjectiveState(make_grid_env(start="random"), fitted)
    assert env.observation_space == spaces.Box(-1, 1, (2,), np.float32)
    assert measure_position_error(env) < 0.1


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")
@pytest.mark.filterwarnings("error::UserWarning:stable_baselines3")
@pytest.mark.parametrize("task", ["goal", "moving-goal"])
def test_gymnasium_and_sb3_checkers_pass(fitted, task):
    env = SubjectiveState(make_grid_env(task=task, action_noise=0.1), fitted, uncertainty=True)
    check_env(env, skip_render_check=True)
    check_for_sb3(env)


def test_desired_goal_equals_achieved_goal_on_arrival(fitted):
    env = SubjectiveState(make_grid_env(task="moving-goal"), fitted)
    for action, goal in [(F, (4, 0)), (R, (0, -4))]:
        start, _ = env.reset(seed=0, options={"pose": (0, 0), "goal": goal})
        end, reward, *_ = env.step(action)
        assert end["achieved_goal"] == pytest.approx(start["desired_goal"], abs=0.05)
        achieved = np.stack([start["achieved_goal"], end["achieved_goal"]])
        assert env.compute_reward(achieved, end["desired_goal"], {}).tolist() == [0, reward]


def test_other_entries_pass_through_in_forms_that_sb3_accepts(fitted):
    extras = {
        "battery": spaces.Box(0, 1, (1,)),
        "gear": spaces.Discrete(3, start=-1),
        "arm": spaces.Dict({"joint.angles": spaces.Box(0, 1, (2, 2)), "name": spaces.Text(4)}),
        "mission": spaces.Text(9),
    }
    values = {
        "battery": np.float32([0.5]),
        "gear": 1,
        "arm": {"joint.angles": np.eye(2, dtype=np.float32), "name": "left"},
        "mission": "go",
    }
    inner = make_grid_env()
    space = spaces.Dict({"camera": inner.observation_space, **extras})
    env = TransformObservation(inner, lambda image: {"camera": image, **values}, space)
    with pytest.raises(ValueError, match="camera"):
        SubjectiveState(env, fitted)
    env = SubjectiveState(env, fitted, key="camera")
    observations, _ = env.reset(seed=0)
    assert {name: value.tolist() for name, value in observations.items() if name != "camera"} == {
        "battery": [0.5],
        "gear": [0, 0, 1],
        "arm/joint_angles": [1, 0, 0, 1],
    }
    PPO("MultiInputPolicy", env, n_steps=8, batch_size=8, n_epochs=1).learn(8)


def test_log_labels_map_to_environment_actions(experience):
    labels = ["east", "west", "north", "south"]
    from_log = refit_with_actions(experience, np.array(labels)[experience.actions])
    for actions in (labels, dict(enumerate(labels)), lambda action: labels[action]):
        assert (
            measure_position_error(SubjectiveState(make_grid_env(), from_log, actions=actions))
            < 0.1
        )
    with pytest.raises(ValueError, match="actions="):
        SubjectiveState(make_grid_env(), from_log)
    with pytest.raises(ValueError, match="'up'"):
        SubjectiveState(make_grid_env(), from_log, actions=["east", "west", "up", "down"])


def test_action_space_indexes_known_actions_from_zero(experience):
    shifted = TransformAction(
        make_grid_env(), lambda action: action - 5, spaces.Discrete(9, start=3)
    )
    env = SubjectiveState(shifted, refit_with_actions(experience, experience.actions + 5))
    assert env.action_space == spaces.Discrete(4)
    assert measure_position_error(env) < 0.1


def test_map_with_other_observation_shape_is_rejected(fitted):
    with pytest.raises(ValueError, match=r"\(360,\)"):
        SubjectiveState(gym.make("RangeRoom-v0"), fitted)
    with pytest.raises(ValueError, match="not fitted"):
        SubjectiveState(make_grid_env(), subjmap.SubjectiveMap())


def test_environments_share_one_map(fitted, path):
    env = SubjectiveState(make_grid_env(), fitted)
    assert (
        gym.wrappers.TimeLimit(env, 5).spec.make().get_wrapper_attr("map").fitted.pipeline
        is fitted.pipeline
    )
    first, second = (
        SubjectiveState(make_grid_env(), path),
        SubjectiveState(make_grid_env(), str(path)),
    )
    assert first.map is second.map
    assert path.name in first.spec.to_json()


def test_info_reports_lost_only_in_unmapped_environment(fitted):
    def run_episode(**settings):
        env = SubjectiveState(make_grid_env(task="explore", **settings), fitted)
        env.reset(seed=0)
        return [env.step(action)[-1] for action in [F, L, B, R] * 3]

    mapped = run_episode()
    assert not any(info["subjmap"]["lost"] for info in mapped)
    assert 0 <= mapped[-1]["subjmap"]["uncertainty"] < 0.5
    assert "pose" in mapped[-1]
    unmapped = run_episode(image=np.random.default_rng(0).random((20, 20)))
    assert all(info["subjmap"]["lost"] for info in unmapped[4:])


def test_pickled_wrappers_continue_episode_identically(fitted):
    env = SubjectiveState(make_grid_env(task="moving-goal", action_noise=0.1), fitted)
    env = GoalShaping(env, gamma=0.9)
    env.reset(seed=0)
    restored = pickle.loads(pickle.dumps(env))
    np.testing.assert_equal(restored.step(F), env.step(F))


def test_inner_autoreset_resets_belief_and_potential(fitted):
    env = SubjectiveState(Autoreset(make_grid_env(task="explore", time_limit=2)), fitted)
    env = GoalShaping(env, gamma=1, goal_state=fitted.states[0])
    initial_state, _ = env.reset(seed=0)
    first_reward = env.step(F)[1]
    assert env.step(F)[3]
    state, reward, *_, info = env.step(L)
    assert state == pytest.approx(initial_state, abs=0.05)
    assert (reward, info["subjmap"]["lost"]) == (0, False)
    assert env.step(F)[1] == pytest.approx(first_reward, abs=0.02)


def make_noisy_env(path):
    return SubjectiveState(
        make_grid_env(start="random", action_noise=0.1, task="explore", time_limit=3), path
    )


def run_two_episodes(path, seed):
    """The observations of a reset, three steps, another reset, and one more step."""
    env = make_noisy_env(path)
    first = [env.reset(seed=seed)[0]] + [env.step(F)[0] for _ in range(3)]
    return np.array([*first, env.reset()[0], env.step(F)[0]])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_gymnasium_vectors_match_single_environments(path, vector, mode):
    envs = vector([partial(make_noisy_env, path)] * 2, autoreset_mode=mode)
    observations = [envs.reset(seed=0)[0]]
    for _ in range(3):
        states, *_, info = envs.step([F, F])
        observations.append(states)
    if mode is AutoresetMode.SAME_STEP:
        observations.insert(-1, np.stack(info["final_obs"]))
    elif mode is AutoresetMode.NEXT_STEP:
        observations.append(envs.step([B, B])[0])
    else:
        observations.append(envs.reset(options={"reset_mask": np.ones(2, bool)})[0])
    observations.append(envs.step([F, F])[0])
    envs.close()
    assert np.array_equal(
        np.stack(observations, axis=1), [run_two_episodes(path, seed) for seed in (0, 1)]
    )


@pytest.mark.parametrize("vector", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
def test_sb3_vectors_match_single_environments(path, vector):
    envs = vector([partial(make_noisy_env, path)] * 2)
    envs.seed(0)
    observations = [envs.reset()]
    for _ in range(4):
        states, _, dones, infos = envs.step(np.array([F, F]))
        if dones.all():
            observations.append([info["terminal_observation"] for info in infos])
        observations.append(states)
    envs.close()
    assert np.array_equal(
        np.stack(observations, axis=1), [run_two_episodes(path, seed) for seed in (0, 1)]
    )


@pytest.mark.parametrize("route", [[F, F], [B, L, F, F, F, R]])
def test_shaping_rewards_progress_and_offsets_all_returns_equally(fitted, route):
    env = GoalShaping(
        SubjectiveState(make_grid_env(task="moving-goal"), fitted), gamma=0.9, weight=1
    )
    env.reset(seed=0, options={"pose": (0, 0), "goal": (8, 0)})
    rewards = np.array([env.step(action)[1] for action in route])
    discounts = 0.9 ** np.arange(len(route))
    assert (rewards[0] > 0) == (route[0] == F)
    assert rewards @ discounts == pytest.approx(discounts[-1] + 2, abs=0.3)


def test_shaping_requires_goal(fitted):
    env = SubjectiveState(make_grid_env(), fitted)
    with pytest.raises(ValueError, match="goal_state"):
        GoalShaping(env, gamma=0.9)
    shaped = GoalShaping(env, gamma=1, goal_state=fitted.states[0])
    shaped.reset(seed=0)
    assert shaped.step(F)[1] < 0 < shaped.step(B)[1]


def test_hindsight_replay_finds_rewards_in_failed_episodes(fitted):
    env = SubjectiveState(make_grid_env(task="moving-goal", time_limit=5), fitted)
    model = DQN(
        "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=200, seed=0
    ).learn(120)
    batch = model.replay_buffer.sample(300)
    distances = (
        batch.next_observations["achieved_goal"] - batch.observations["desired_goal"]
    ).norm(dim=1)
    assert batch.rewards.mean() > 0.3 > model.replay_buffer.rewards[:120].mean()
    assert distances[batch.rewards[:, 0] == 1].max() < distances[batch.rewards[:, 0] == 0].median()


def test_ppo_learns_to_reach_moving_goals(fitted):
    envs = make_vec_env(
        lambda: SubjectiveState(make_grid_env(task="moving-goal", time_limit=10), fitted), 8
    )
    model = PPO(
        "MultiInputPolicy", envs, n_steps=32, gamma=0.8, learning_rate=3e-3, n_epochs=4, seed=0
    ).learn(5000)
    assert np.mean(model.ep_success_buffer) >= 0.85  # random actions reach about 0.2

import cmath

import gymnasium as gym
import numpy as np
import pytest

import subjmap
from subjmap.geometry.motions import Motions
from subjmap_plugins.embeddings.are_graph import GraphEmbedding
from subjmap_plugins.embeddings.pose_graph import exact_odometry
from subjmap_plugins.embeddings.pose_graph.metric_calibration import calibrate_metric
from subjmap_plugins.embeddings.pose_graph.optimization import optimize_pose_graph
from subjmap_plugins.embeddings.pose_graph.revisits import find_replayed_pairs, find_revisits
from subjmap_plugins.embeddings.pose_graph.trajectory import Trajectory
from tests.support.fault_worlds import Teleport, create_room_robot, record_robot
from tests.support.map_errors import position_error

TURN_RADIANS = np.radians(30)
MOTIONS = Motions(np.array([[1.0, 0], [0, 0], [0, 0]]), TURN_RADIANS * np.array([0, 1, -1]))


class TiledFloor(gym.Env):
    """Deterministic driving from one start, over a pattern that nearly repeats every 5 steps."""

    HALF_WIDTH_STEPS, PERIOD_STEPS = 7, 5
    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(-1, 1, (8,))

    def __init__(self, slides_along_walls=False):
        self.slides_along_walls = slides_along_walls

    def reset(self, *, seed=None, options=None):
        self.position, self.turn_count = 0.3 + 0.2j, 0
        return self.read_sensor()

    def step(self, action):
        self.turn_count = (self.turn_count + (0, 1, -1)[action]) % 12
        target = self.position + cmath.rect(action == 0, TURN_RADIANS * self.turn_count)
        limit = self.HALF_WIDTH_STEPS
        clipped = complex(*np.clip([target.real, target.imag], -limit, limit))
        if clipped == target or self.slides_along_walls:
            self.position = clipped
        observation, info = self.read_sensor()
        return observation, 0.0, False, False, info

    def read_sensor(self):
        position = np.array([self.position.real, self.position.imag])
        angles = np.append(2 * np.pi * position / self.PERIOD_STEPS, TURN_RADIANS * self.turn_count)
        gains = np.array([0.4, 0.4, 1])
        values = np.concatenate([gains * np.cos(angles), gains * np.sin(angles), position / 200])
        return values.round(6).astype(np.float32), {"truth": position}


def record(**settings):
    return subjmap.collect(TiledFloor(**settings), 3000, seed=0, episode_steps=150)


def reckon(experience, motions=MOTIONS):
    """Dead reckoning under ``motions``, with the revisits and the feature change of a step."""
    transitions = experience.transitions
    revisits = find_revisits(experience.observations, transitions)
    motions, step_changes = calibrate_metric(motions, revisits, transitions)
    return Trajectory(transitions, motions, revisits.moved), revisits, step_changes


@pytest.fixture(scope="module")
def experience():
    return record()


def test_aliased_matches_do_not_bend_exact_odometry(experience):
    embedded = GraphEmbedding().embed(experience.observations, experience.transitions, None)
    assert position_error(embedded.states, experience.infos["truth"]) < 0.1


def test_crossings_confirm_exact_odometry(experience):
    break_priors = np.zeros(len(experience.actions))
    assert exact_odometry.is_confirmed_by_crossings(*reckon(experience), break_priors)


def test_crossings_refute_deterministic_sliding_along_walls():
    experience = record(slides_along_walls=True)
    break_priors = np.zeros(len(experience.actions))
    assert not exact_odometry.is_confirmed_by_crossings(*reckon(experience), break_priors)


def test_crossings_refute_one_displaced_episode(experience):
    trajectory, *evidence = reckon(experience)
    trajectory.poses[experience.transitions.episode == 3, :2] += 2
    break_priors = np.zeros(len(experience.actions))
    assert not exact_odometry.is_confirmed_by_crossings(trajectory, *evidence, break_priors)


def test_calibration_corrects_the_turns(experience):
    biased = Motions(MOTIONS.shifts, MOTIONS.turns * [1, 1.005, 0.998])
    calibrated = exact_odometry.calibrate_motions(*reckon(experience, biased))
    np.testing.assert_allclose(calibrated.turns, MOTIONS.turns, rtol=5e-4)


def test_replayed_path_is_not_a_loop():
    env, script = TiledFloor(), [0, 0, 1, 0, 0, 2, 0]
    runs = [subjmap.collect(env, script=prefix + script) for prefix in ([], [1, 2])]
    experience = subjmap.Experience.concatenate(runs)
    revisits = find_revisits(experience.observations, experience.transitions)
    replayed = revisits.pairs[find_replayed_pairs(experience.transitions, revisits)]
    assert replayed.tolist() == [[row, row + 10] for row in range(1, 8)]


def test_error_estimate_covers_late_unmarked_reset():
    def create_env():
        env = create_room_robot(actions="drive", step=0.2, action_noise=0, sensor_noise=0)
        return Teleport(env, interval_steps=1450)

    experience, positions = record_robot(create_env, 1500, 3)
    embedded = GraphEmbedding().embed(experience.observations, experience.transitions, None)
    assert position_error(embedded.states, positions) < 2 * embedded.error_estimate


@pytest.mark.parametrize("arena", [4, 10])
def test_noise_free_sliding_keeps_equal_steps_on_both_axes(arena):
    env = gym.make("ImageBot-v0", actions="slide", arena=arena, task="explore")
    experience = subjmap.collect(env, 150 * arena, seed=0)
    fitted = subjmap.SubjectiveMap(embedding="are-graph", validate=False).fit(experience)
    assert np.allclose(np.linalg.norm(fitted.embedded.motions.shifts, axis=1), 1, atol=0.005)


def test_multiple_of_the_true_turns_is_divided(experience):
    transitions, tripled = experience.transitions, Motions(MOTIONS.shifts, 3 * MOTIONS.turns)
    revisits = find_revisits(experience.observations, transitions)
    no_breaks, rng = np.zeros(len(transitions)), np.random.default_rng(0)
    solution = optimize_pose_graph(tripled, revisits, transitions, no_breaks, rng)
    assert np.allclose(solution.trajectory.motions.turns, MOTIONS.turns, atol=0.002)

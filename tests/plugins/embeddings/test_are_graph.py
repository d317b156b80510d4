import gymnasium as gym
import numpy as np
import pytest

import subjmap
from subjmap.errors import DisconnectedError
from subjmap.progress import use_progress_listener
from subjmap_plugins.embeddings.are_graph import GraphEmbedding
from subjmap_plugins.embeddings.pose_graph import model_selection
from subjmap_plugins.embeddings.pose_graph.motion_search import Candidate
from subjmap_plugins.features.pca import PrincipalComponents
from tests.photo_worlds import PhotoWorld
from tests.support import aliased_worlds, worlds
from tests.support.fault_worlds import GENERATORS
from tests.support.map_errors import heading_error, position_error


def embed(experience, dims=None):
    features = PrincipalComponents().fit(experience.observations).transform(experience.observations)
    return GraphEmbedding().embed(features, experience.transitions, dims)


def record_room(kind, steps, seed=0, **settings):
    """A recording, and its true positions in steps."""
    settings = {"beams": 90, "arena": 12} | settings
    experience = worlds.record("room", kind, seed, steps, **settings)
    env = worlds.make_env("room", kind, **settings)
    return experience, worlds.positions_in_steps(env, experience)


@pytest.fixture(scope="module")
def sliding():
    experience, positions = record_room("sliding", 1500)
    return experience, positions, embed(experience)


def test_sliding_is_embedded_in_two_dimensions(sliding):
    _, positions, embedded = sliding
    assert embedded.states.shape == (1501, 2)
    assert position_error(embedded.states, positions) < 0.2
    assert position_error(embedded.states, positions) / 2 < embedded.error_estimate < 0.4
    assert len(embedded.breaks) == 0


def test_blocked_moves_and_revisits_match_ground_truth(sliding):
    experience, positions, embedded = sliding
    assert np.mean((embedded.blocked > 0.5) != experience.infos["blocked"][1:]) < 0.005
    first, second = positions[embedded.revisits.T]
    assert len(first) > 200
    assert np.linalg.norm(first - second, axis=1).max() < 1.5


def test_states_are_invariant_to_action_labels(sliding):
    experience, _, embedded = sliding
    renamed = subjmap.Experience(
        experience.observations, np.array(list("zbqa"))[experience.actions]
    )
    np.testing.assert_array_equal(embed(renamed).states, embedded.states)


def test_states_are_invariant_to_observation_units(sliding):
    experience, _, embedded = sliding
    scaled = subjmap.Experience(experience.observations * 1e4 + 50, experience.actions)
    assert position_error(embed(scaled).states, embedded.states) < 0.05


def test_blank_frames_are_not_matched(sliding):
    experience, positions, _ = sliding
    features = experience.observations.copy()
    features[::45] = 0
    embedded = embed(subjmap.Experience(features, experience.actions))
    assert position_error(embedded.states, positions) < 0.3


def test_episodes_with_unknown_starts_join_one_map():
    experience, positions = record_room("episodes", 2000)
    assert position_error(embed(experience).states, positions) < 0.2


def test_right_angle_turns_keep_the_heading_in_a_square_room():
    experience, positions = record_room("driving", 7000, turn=90, arena=10)
    embedded = embed(experience)
    motions = embedded.motions
    assert position_error(embedded.states, positions) < 0.3
    assert (
        heading_error(motions.decompose_states(embedded.states)[1], experience.infos["pose"][:, 2])
        < 4
    )
    assert np.degrees(np.sort(motions.turns)) == pytest.approx([-90, 0, 0, 90], rel=0.02)


def test_long_collision_run_is_detected_as_blocked():
    env = worlds.make_env("room", "sliding", beams=90, arena=12)
    pushing = subjmap.collect(env, seed=1, script="F60 L3 B2")
    experience = subjmap.Experience.concatenate([record_room("sliding", 1000)[0], pushing])
    assert np.mean(embed(experience).blocked[-45:-5]) > 0.95


@pytest.mark.parametrize("world", aliased_worlds.TWINS)
def test_aliased_regions_are_not_merged(world):
    env = aliased_worlds.make_twins(world)
    experience = subjmap.collect(env, 4000, seed=0)
    positions = worlds.positions_in_steps(env, experience)
    for centre in aliased_worlds.TWINS[world]:
        assert np.sum(np.abs(positions - centre).max(axis=1) < 3.5) > 30
    assert position_error(embed(experience).states, positions) < 0.3


def test_error_estimate_covers_aliased_regions_merged_across_a_false_break():
    experience, positions = GENERATORS["twin-rooms"](1000, 505)
    embedded = embed(experience)
    assert position_error(embedded.states, positions) < 2 * embedded.error_estimate


def test_motion_search_restarts_after_local_optimum(sliding, monkeypatch):
    experience, positions, _ = sliding
    false = Candidate(subjmap.Motions(np.array([[1.0, 0], [0, 1], [0, -1], [1, 1]])), 1.0)
    searches = iter([lambda *_: [false], model_selection.learn_motions])
    monkeypatch.setattr(model_selection, "learn_motions", lambda *given: next(searches)(*given))
    assert position_error(embed(experience).states, positions) < 0.2


def test_error_estimate_of_short_run_bounds_true_error(sliding):
    experience, positions, embedded = sliding
    short = embed(experience[:250])
    assert short.error_estimate > embedded.error_estimate
    assert position_error(short.states, positions[:250]) < min(0.8, 2 * short.error_estimate)


def test_one_action_with_no_revisit_is_a_line():
    env = gym.make("ImageBot-v0", **worlds.SCRIPTED, action_noise=0.1)
    embedded = embed(subjmap.collect(env, seed=0, script="F40"))
    np.testing.assert_allclose(np.diff(embedded.states, axis=0), np.ones((40, 1)), atol=0.05)


@pytest.mark.parametrize("dims", [None, 2])
def test_a_run_with_no_revisit_is_mapped_as_its_route(dims):
    env = gym.make("ImageBot-v0", **worlds.SCRIPTED, action_noise=0.1)
    experience = subjmap.collect(env, seed=0, script="F12 L8 F6 L3")
    fitted = subjmap.SubjectiveMap(embedding="are-graph", dims=dims).fit(experience)
    assert fitted.embedded.error_estimate > 2
    assert subjmap.score(fitted.states, experience.infos["pose"][:, :2]).r2 > 0.99
    assert sorted(fitted.plan(*fitted.states[[0, -1]]).actions) == sorted(experience.actions)


def test_undetermined_continuous_motions_are_refused():
    with pytest.raises(subjmap.NoMapError, match="too few loops to show what its actions do"):
        embed(record_room("continuous", 80)[0])


@pytest.mark.parametrize("name", ["drive_square_demo.bag", "teleop_demo"])
def test_bags_with_too_few_loops_are_refused(shared_data, name):
    with pytest.raises(subjmap.NoMapError, match="too few loops"):
        embed(subjmap.read_experience(shared_data / "bags" / name))


def test_shuffled_actions_are_refused(sliding):
    experience = sliding[0]
    shuffled = np.random.default_rng(0).permutation(experience.actions)
    with pytest.raises(subjmap.NoMapError, match=r"no rigid motions.* actions explain only"):
        embed(subjmap.Experience(experience.observations, shuffled))


def test_actions_offset_by_one_step_are_refused(sliding):
    features, actions = sliding[0].observations, sliding[0].actions
    with pytest.raises(
        subjmap.NoMapError, match=r"offset by 1 step.* later explains.* first 1 action"
    ):
        embed(subjmap.Experience(features[1:], actions[:-1]))
    with pytest.raises(
        subjmap.NoMapError, match=r"offset by 1 step.* earlier explains.* last 1 action"
    ):
        embed(subjmap.Experience(features[:-1], actions[1:]))


def test_noise_is_refused(sliding):
    noise = np.random.default_rng(0).random((1501, 90))
    with pytest.raises(subjmap.NoMapError, match="look like noise"):
        embed(subjmap.Experience(noise, sliding[0].actions))


def test_episodes_from_two_worlds_are_refused():
    runs = [
        subjmap.collect(
            worlds.make_env("cat", "sliding", image=image, view=24, arena=12), 1000, seed=0
        )
        for image in (worlds.photograph("cat"), 255 - worlds.photograph("cat").T)
    ]
    with pytest.raises(subjmap.NoMapError, match="different worlds"):
        embed(subjmap.Experience.concatenate(runs))


def test_dims_that_no_motion_explains_are_refused(sliding):
    with pytest.raises(ValueError, match=r"dims=7 .* need 2 coordinates"):
        embed(sliding[0], dims=7)


def test_a_fit_reports_progress_and_can_be_interrupted(sliding):
    tasks = []

    def interrupt(task, done, total):
        tasks.append(task)
        if task == "closing loops" and done:
            raise KeyboardInterrupt

    with use_progress_listener(interrupt), pytest.raises(KeyboardInterrupt):
        embed(sliding[0])
    assert "learning the motions" in tasks


@pytest.mark.parametrize("name", ["unmarked-resets", "teleports"])
def test_unmarked_jumps_become_breaks(name):
    experience, positions = GENERATORS[name](3000, 1)
    embedded = embed(experience)
    jumps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    assert position_error(embedded.states, positions) < 0.3
    assert set(np.flatnonzero(jumps > 4)) <= set(embedded.breaks)
    assert experience.infos["teleported"][embedded.breaks + 1].all()


def test_repeated_frames_are_not_blocked_moves():
    experience, positions = GENERATORS["repeated-frames"](2000, 0)
    embedded = embed(experience)
    is_repeated = ~np.diff(experience.observations, axis=0).any(axis=(1, 2, 3))
    assert position_error(embedded.states, positions) < 0.5
    assert np.mean(embedded.blocked[is_repeated & ~experience.infos["blocked"][1:]] < 0.5) > 0.8


def test_collisions_without_sensor_noise_are_not_repeated_frames():
    experience, _ = record_room("sliding", 1000, sensor_noise=0)
    assert np.mean((embed(experience).blocked > 0.5) != experience.infos["blocked"][1:]) < 0.005


def test_action_without_learned_motion_is_refused():
    experience, _ = GENERATORS["cliff-walking"](3000, 0)
    with pytest.raises(subjmap.NoMapError, match=r"actions \[1, 3\] change the observation"):
        embed(
            subjmap.Experience(
                np.eye(48)[experience.observations], experience.actions, starts=experience.starts
            )
        )


def test_wrap_around_is_refused():
    with pytest.raises(subjmap.NoMapError):
        embed(GENERATORS["wrap-around-discrete"](1500, 0)[0])


def test_short_run_keeps_both_axes():
    experience, positions = GENERATORS["readme"](100, 1)
    assert position_error(embed(experience).states, positions) < 0.5


def test_error_estimate_covers_models_that_the_loops_cannot_distinguish():
    assert embed(GENERATORS["short-driving"](100, 0)[0]).error_estimate > 1


def test_short_driving_episodes_in_symmetric_room_are_merged_correctly():
    experience, positions = GENERATORS["room-moving-goal"](3000, 0)
    assert position_error(embed(experience).states, positions) < 0.6


@pytest.mark.parametrize(
    ("variant", "diagnosis"),
    [("momentum", "spread over several steps"), ("delay", "offset by 3 step")],
)
def test_diagnosis_distinguishes_momentum_from_delay(variant, diagnosis):
    with pytest.raises(subjmap.NoMapError, match=diagnosis):
        embed(subjmap.collect(PhotoWorld(variant), 2000, seed=0))


def test_stacked_frames_are_not_diagnosed_as_offset_actions():
    with pytest.raises(subjmap.NoMapError) as refusal:
        embed(subjmap.collect(PhotoWorld("stacked"), 1500, seed=0))
    assert "offset" not in str(refusal.value)


def test_consecutive_teleports_are_both_breaks():
    experience, positions = GENERATORS["teleports"](3000, 101)
    embedded = embed(experience)
    assert {2621, 2622} <= set(embedded.breaks)
    assert position_error(embedded.states, positions) < 0.3


class FragileEmbedding(GraphEmbedding):
    """Cannot place rows 400 to ``stop`` of the recording unless it has all ``features``."""

    def __init__(self, features, stop):
        super().__init__()
        self.features, self.stop = features, stop

    def embed(self, features, transitions, dims):
        rows = np.flatnonzero(np.isin(features[:, 0], self.features[400 : self.stop, 0]))
        if len(rows) and len(features) < len(self.features):
            raise DisconnectedError("disconnected", rows.tolist())
        return super().embed(features, transitions, dims)


@pytest.mark.parametrize(("stop", "is_verified"), [(420, True), (500, False)])
def test_validation_refits_without_few_disconnected_rows(sliding, stop, is_verified):
    experience = sliding[0][:800]
    features = PrincipalComponents().fit(experience.observations).transform(experience.observations)
    fitted = subjmap.SubjectiveMap(embedding=FragileEmbedding(features, stop)).fit(experience)
    assert fitted.quality.verified == is_verified

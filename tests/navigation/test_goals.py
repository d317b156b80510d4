"""Goal images that match no mapped state, or several."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image

import subjmap
from subjmap.cli import main
from subjmap.navigation.goals import locate_goal
from tests.support import grid_worlds, partial_worlds
from tests.support.aliased_worlds import TILE_CENTRES
from tests.support.known_maps import get_known_map, make_env


def sample_observations(env, count):
    return [env.reset(seed=1000 + index)[0] for index in range(count)]


def count_refusals(pipeline, observations):
    refusal_count = 0
    for observation in observations:
        try:
            locate_goal(pipeline, observation)
        except subjmap.NoPlanError:
            refusal_count += 1
    return refusal_count


def create_foreign_observations(known):
    other_env = make_env("photograph", image=partial_worlds.load_sky_photograph())
    synthetic = partial_worlds.create_synthetic_observations(
        known.experience.observations[0], 15, 0
    )
    return [*synthetic, *sample_observations(other_env, 70)]


def test_foreign_images_are_refused_and_true_ones_accepted():
    known = get_known_map("photograph")
    pipeline = known.fitted.pipeline
    assert count_refusals(pipeline, create_foreign_observations(known)) >= 98
    assert count_refusals(pipeline, sample_observations(make_env("photograph"), 100)) <= 1


def test_density_without_background_still_refuses_foreign_images():
    class MinimalDensity:
        def log_likelihood(self, feature, states):
            rows = pipeline.state_tree.query(states)[1]
            return -50 * np.square(pipeline.features[rows] - feature).sum(axis=1)

    known = get_known_map("photograph")
    pipeline = replace(known.fitted.pipeline, density=MinimalDensity())
    assert count_refusals(pipeline, create_foreign_observations(known)) >= 95
    assert count_refusals(pipeline, sample_observations(make_env("photograph"), 100)) <= 1


def test_plan_command_fails_for_unrelated_image(tmp_path, capsys):
    known = get_known_map("photograph")
    known.fitted.save(tmp_path / "map.npz")
    images = {
        "true": known.experience.observations[9],
        "noise": create_foreign_observations(known)[0],
    }
    exit_codes = {}
    for name, image in images.items():
        Image.fromarray(image.squeeze()).save(path := tmp_path / f"{name}.png")
        exit_codes[name] = main(["plan", str(tmp_path / "map.npz"), "--goal", str(path)])
    assert exit_codes["true"] == 0 != exit_codes["noise"]
    assert "noise.png matches no mapped state" in capsys.readouterr().err


@pytest.mark.parametrize("centre", TILE_CENTRES)
def test_image_of_repeated_tile_ends_ambiguous(centre):
    known, env = get_known_map("twins"), make_env("twins")
    image, _ = env.reset(seed=0, options={"pose": (*np.multiply(known.step, centre), 0)})
    navigator = known.fitted.navigator(goal_observation=image, seed=0)
    observation, info = env.reset(seed=1)
    while (action := navigator.act(observation)) is not None:
        observation, *_, info = env.step(action)
    assert navigator.status == "ambiguous"
    assert known.errors(np.array(TILE_CENTRES), info["pose"]).min() < 1.5


@cache
def fit_four_rooms():
    env = grid_worlds.Layout("FourRooms", 0)
    experience = grid_worlds.record_layout(env, 1500, explorer=True)
    fitted = subjmap.SubjectiveMap(embedding="are-symbolic", validate=False).fit(experience)
    return env, experience, fitted


def test_unrecorded_grid_images_are_refused():
    env, experience, fitted = fit_four_rooms()
    seen = {image.tobytes() for image in experience.observations}
    unseen = [x for x in env.enumerate_observations().values() if x.tobytes() not in seen]
    assert count_refusals(fitted.pipeline, unseen) == len(unseen) > 20


def test_grid_image_is_uncertain_while_unvisited_poses_may_show_it():
    env, experience, fitted = fit_four_rooms()
    pose_counts = Counter(image.tobytes() for image in env.enumerate_observations().values())
    recorded = {
        tuple(pose): image
        for pose, image in zip(experience.infos["pose"], experience.observations, strict=True)
    }
    recorded_counts = Counter(image.tobytes() for image in recorded.values())
    images = [
        x for x in recorded.values() if recorded_counts[x.tobytes()] == 1 < pose_counts[x.tobytes()]
    ]
    assert len(images) > 10
    assert not any(locate_goal(fitted.pipeline, image).is_certain for image in images)


def test_image_of_complete_grid_arrives_exactly_if_one_pose_shows_it():
    env = grid_worlds.Layout("Empty-8x8", 0)
    experience = grid_worlds.record_layout(env, 4000, explorer=True)
    fitted = subjmap.SubjectiveMap(embedding="are-symbolic", validate=False).fit(experience)
    poses, statuses = experience.infos["pose"], set()
    poses_by_image = defaultdict(set)
    for image, pose in zip(experience.observations, poses, strict=True):
        poses_by_image[image.tobytes()].add(tuple(pose))
    for row in range(0, len(poses), 200):
        image = experience.observations[row]
        navigator = fitted.navigator(goal_observation=image, seed=row)
        observation, _ = env.reset(options={"pose": poses[700]})
        while (action := navigator.act(observation)) is not None:
            observation, *_ = env.step(action)
        statuses.add(navigator.status)
        assert (navigator.status == "arrived") == (len(poses_by_image[image.tobytes()]) == 1)
        assert navigator.status != "arrived" or env.pose == tuple(poses[row])
    assert statuses == {"arrived", "ambiguous"}


def test_certain_goal_is_never_in_the_other_copy_of_a_tile():
    known, env = get_known_map("twins"), make_env("twins")
    errors = []
    for image, info in (env.reset(seed=seed) for seed in range(300)):
        with suppress(subjmap.NoPlanError):
            if (goal := locate_goal(known.fitted.pipeline, image)).is_certain:
                errors.append(known.errors(goal.state, info["pose"]))
    assert len(errors) > 120  # The tiles and their margins cover about half of the arena.
    assert np.max(errors) < 1.5


def test_noise_free_map_accepts_most_images_between_its_states():
    env = make_env("photograph", action_noise=0, sensor_noise=0, start="centre")
    experience = subjmap.collect(env, 1500, seed=0)
    pipeline = subjmap.SubjectiveMap(embedding="are-graph", validate=False).fit(experience).pipeline
    # Half a step off on both axes, an image resembles none of its neighbours.
    assert count_refusals(pipeline, sample_observations(make_env("photograph"), 100)) <= 10


def test_image_with_content_that_never_varied_is_uncertain():
    env = make_env("photograph", action_noise=0, sensor_noise=0, start="centre", arena=6)
    recorded = subjmap.collect(env, 600, seed=0)
    margins = ((0, 0), (0, 8), (0, 0))[: recorded.observations.ndim - 1]
    observations = np.pad(recorded.observations, ((0, 0), *margins))
    experience = subjmap.Experience(observations, recorded.actions)
    pipeline = subjmap.SubjectiveMap(embedding="are-graph", validate=False).fit(experience).pipeline
    image = np.pad(0.98 * recorded.observations[0], margins)
    assert locate_goal(pipeline, image).is_certain
    image[:, -8:] = observations.max()
    assert not locate_goal(pipeline, image).is_certain

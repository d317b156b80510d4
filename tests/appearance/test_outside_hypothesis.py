from pathlib import Path

import numpy as np
import pytest

import subjmap
from tests.support.half_rooms import MAX_ERROR, fit_half_room, sample_queries, sample_tour
from tests.support.laser_logs import is_close, load_building

RELEASED_FILES = Path(__file__).parents[1] / "serialization" / "version-1"


@pytest.fixture(scope="module", params=["matern", "rbf", "scan-field"])
def half_room(request):
    return fit_half_room(request.param, seed=0)


def is_confident(beliefs):
    return np.array([belief.confidence > 0.9 and not belief.lost for belief in beliefs])


def check_beliefs(beliefs, positions, inside):
    errors = np.linalg.norm([belief.state for belief in beliefs] - positions, axis=1)
    lost = np.array([belief.lost for belief in beliefs])
    assert errors[is_confident(beliefs)].max() < MAX_ERROR
    assert is_confident(beliefs)[inside].mean() > 0.8
    assert lost[inside].mean() <= 0.1
    # A scan matcher still tracks correctly from unmapped poses that see mapped surfaces.
    assert (lost | (errors < MAX_ERROR))[positions[:, 0] > 0.3].mean() > 0.8


def test_posterior_is_lost_outside_the_map_only(half_room):
    known, room = half_room
    scans, positions, inside = sample_queries(room, 0, 20)
    check_beliefs(list(map(known.posterior, scans)), positions, inside)


def test_localizer_is_lost_or_correct_after_leaving_the_map(half_room):
    known, room = half_room
    scans, positions, inside = sample_tour(room, 0, 60)
    localizer, moves = known.localizer(seed=0), np.diff(positions, axis=0, prepend=0)
    check_beliefs(list(map(localizer.step, moves, scans, strict=True)), positions, inside)


def test_coarse_candidates_are_lost_only_if_none_is_near_the_truth(half_room):
    known, room = half_room
    scans, positions, _ = sample_queries(room, 0, 1)
    distances = np.linalg.norm(known.poses - positions[0], axis=1)
    assert not known.posterior(scans[0], known.poses).lost
    assert known.posterior(scans[1], known.poses).lost
    assert known.posterior(scans[0], known.poses[distances > 0.9]).lost


@pytest.mark.parametrize("name", ["matern", "scan-field"])
def test_version_1_map_has_the_outside_hypothesis(name):
    known = subjmap.load(RELEASED_FILES / f"{name}.map.npz")
    scans = np.load(RELEASED_FILES / f"{name}.run.npz")["observations"]
    genuine, foreign = (list(map(known.posterior, each)) for each in (scans, scans[:, ::-1] / 2))
    assert not any(belief.lost for belief in genuine)
    assert not is_confident(foreign).any()
    assert np.mean([belief.outside_probability for belief in foreign]) > 2 * np.mean(
        [belief.outside_probability for belief in genuine]
    )


def test_unmapped_rooms_of_a_real_building_are_not_confidently_mislocated(shared_data):
    log = load_building("intel")
    known, queries = subjmap.AppearanceMap().fit(log[:600]), log[600::6]
    beliefs = list(map(known.posterior, queries.ranges))
    correct = is_close(np.array([belief.state for belief in beliefs]), queries.poses)
    assert not correct.all()
    assert is_confident(beliefs).sum() > 10
    assert correct[is_confident(beliefs)].all()

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, spearmanr

import subjmap
from subjmap.geometry.poses import compose_poses, wrap_poses
from subjmap_envs.shapes import ROOMS
from subjmap_plugins.densities.rbf import GaussianBases
from tests.support.laser_logs import is_close, load_building, load_raw_odometry, split_log

FULL_CIRCLE = np.radians(np.arange(0, 360, 3))
FORWARD_HALF_CIRCLE = np.radians(np.arange(-90, 90))


def sample_scans(count, seed, angles=FULL_CIRCLE, turning=False):
    room, rng = ROOMS["office"], np.random.default_rng(seed)
    poses = rng.uniform([-1, -1, -np.pi], [1, 1, np.pi], (3 * count, 3))
    poses = poses[room.is_free(poses[:, :2])][:count, : 3 if turning else 2]
    return rng.normal(room.cast(poses, angles), 0.01), poses


def compute_position_errors(estimates, truth):
    return np.linalg.norm((estimates - truth)[:, :2], axis=1)


@pytest.fixture(scope="module")
def matern_map():
    return subjmap.AppearanceMap().fit(*sample_scans(700, 0))


@pytest.fixture(scope="module")
def rbf_map():
    return subjmap.AppearanceMap(density="rbf").fit(*sample_scans(700, 0))


@pytest.fixture(scope="module")
def laser_map():
    scans, poses = sample_scans(150, 0, FORWARD_HALF_CIRCLE, turning=True)
    return subjmap.AppearanceMap().fit(
        subjmap.ScanLog(scans, FORWARD_HALF_CIRCLE, poses, max_range=4)
    )


def test_the_default_locates_between_training_poses_and_beats_the_paper(matern_map, rbf_map):
    scans, poses = sample_scans(200, 1)
    default_error, paper_error = (
        compute_position_errors(each.locate(scans), poses).mean() for each in (matern_map, rbf_map)
    )
    assert default_error < 0.012 and default_error < paper_error / 3 and paper_error < 0.08


def test_one_scan_gives_one_pose(matern_map):
    scans, _ = sample_scans(2, 1)
    np.testing.assert_allclose(matern_map.locate(scans[0]), matern_map.locate(scans)[0], atol=1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_unit_of_the_scans_does_not_matter(matern_map, unit):
    (scans, poses), (unseen, _) = sample_scans(700, 0), sample_scans(50, 1)
    located = subjmap.AppearanceMap().fit(unit * scans, poses).locate(unit * unseen)
    assert np.median(compute_position_errors(located, matern_map.locate(unseen))) < 1e-3


def test_rbf_is_calibrated_and_the_papers_variance_is_too_small(rbf_map):
    scans, poses = sample_scans(500, 1)
    literal = subjmap.AppearanceMap(density=GaussianBases(calibrated=False)).fit(
        *sample_scans(700, 0)
    )

    def compute_z_deviation(each):
        means, variances = each.density.moments(poses)
        return np.std((each.sensor.features(scans) - means) / np.sqrt(variances))

    assert 0.9 < compute_z_deviation(rbf_map) < 1.15 < compute_z_deviation(literal)


def test_the_posterior_is_bayes_rule(rbf_map):
    scans, poses = sample_scans(5, 1)
    candidates, prior = poses[0] + np.array([[0, 0], [0.02, 0], [0, 0.03]]), np.array([1, 2, 5])
    means, variances = rbf_map.density.moments(candidates)
    joint = prior * norm.pdf(
        rbf_map.sensor.extract_feature(scans[0]), means, np.sqrt(variances)
    ).prod(axis=1)
    weights = rbf_map.posterior(scans[0], candidates, prior).weights
    np.testing.assert_allclose(weights, joint / joint.sum(), rtol=1e-4)


def test_the_posterior_covers_the_truth(matern_map):
    scans, poses = sample_scans(30, 1)
    beliefs = [matern_map.posterior(scan) for scan in scans]
    position_errors = compute_position_errors(np.array([belief.state for belief in beliefs]), poses)
    assert np.median(position_errors) < 0.01
    assert np.mean(position_errors < [3 * belief.uncertainty for belief in beliefs]) >= 0.85


def test_a_features_risk_is_equation_18(rbf_map):
    scans, poses = sample_scans(700, 0)
    means, variances = rbf_map.density.moments(poses)
    density = norm.pdf(rbf_map.sensor.features(scans)[:, :1], means[:, 0], np.sqrt(variances[:, 0]))
    losses = np.linalg.norm(poses[:, None] - poses, axis=2)
    expected = np.mean((density * losses).sum(axis=1) / density.sum(axis=1))
    assert rbf_map.feature_risks()[0] == pytest.approx(expected, rel=1e-3)


def test_early_components_carry_the_least_risk_and_are_selected(rbf_map):
    risks = rbf_map.feature_risks()
    assert spearmanr(np.arange(len(risks)), risks).statistic > 0.8
    few = rbf_map.select_features(4)
    assert set(few.sensor.columns) == set(np.argsort(risks)[:4])
    assert rbf_map.risk() < few.risk() < risks.min()


def test_a_laser_is_located_at_headings_that_were_never_visited(laser_map):
    scans, poses = sample_scans(40, 1, FORWARD_HALF_CIRCLE, turning=True)
    located = laser_map.locate(scans)
    is_correct = (compute_position_errors(located, poses) < 0.03) & (
        np.abs(wrap_poses(located - poses)[:, 2]) < 0.03
    )
    assert is_correct.mean() >= 0.8  # Some face a bare wall.


@pytest.mark.parametrize("missing", [0, np.inf, np.nan, 4])
def test_every_kind_of_missing_return_is_ignored(laser_map, missing):
    pose = np.array([[0.0, 0.0, 0.5]])
    scan = ROOMS["office"].cast(pose, FORWARD_HALF_CIRCLE)
    scan[:, ::3] = missing
    np.testing.assert_allclose(laser_map.locate(scan), pose, atol=0.02)


def test_a_blank_scan_has_no_pose(laser_map):
    scans, _ = sample_scans(2, 1, FORWARD_HALF_CIRCLE, turning=True)
    scans[1] = 0
    assert np.isnan(laser_map.locate(scans)).all(axis=1).tolist() == [False, True]


def test_tracking_follows_noisy_odometry_and_recovers_from_a_kidnap(laser_map):
    rng, localizer, position_errors = np.random.default_rng(0), laser_map.localizer(seed=0), []
    move, pose = np.array([0.04, 0, 0.25]), np.array([[0.0, -0.2, 0.0]])
    for step in range(40):
        pose = np.array([[-0.6, -0.2, 1.0]]) if step == 20 else compose_poses(pose, move)
        scan = rng.normal(ROOMS["office"].cast(pose, FORWARD_HALF_CIRCLE)[0], 0.01)
        belief = localizer.step(move * rng.normal(1, 0.1, 3), scan)
        position_errors.append(compute_position_errors(belief.state[None], pose)[0])
    assert max(position_errors[5:20]) < 0.05 and max(position_errors[30:]) < 0.05


@pytest.mark.parametrize("name", ["matern_map", "rbf_map", "laser_map"])
def test_a_saved_map_gives_the_same_poses(name, request, tmp_path):
    original = request.getfixturevalue(name)
    scans, _ = sample_scans(5, 1, FORWARD_HALF_CIRCLE if name == "laser_map" else FULL_CIRCLE)
    original.save(tmp_path / "map.npz")
    np.testing.assert_array_equal(
        subjmap.load(tmp_path / "map.npz").locate(scans), original.locate(scans)
    )


@pytest.mark.parametrize("density", ["matern", "rbf"])
def test_a_room_mapped_without_poses_gets_an_appearance_model(density):
    env = gym.make("RangeRoom-v0", task="explore", step=0.2, action_noise=0.1, sensor_noise=0.01)
    experience = subjmap.collect(env, steps=1060, seed=0)
    fitted = subjmap.SubjectiveMap(density=density).fit(experience[:1000])
    states = np.vstack([fitted.states, fitted.transform(experience[1000:])])
    assert subjmap.score(states, experience.infos["pose"][:, :2]).r2 > 0.99


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda scans, poses: (scans, poses[1:]), "19 poses for 20 scans"),
        (lambda scans, poses: (scans, poses[:, :1]), "poses have shape"),
        (lambda scans, poses: (scans, None), "no poses"),
        (lambda scans, poses: (scans, 0 * poses), "several poses"),
        (lambda scans, poses: (np.where(scans > 1, np.inf, scans), poses), "scan 0 holds inf"),
    ],
)
def test_bad_training_data_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        subjmap.AppearanceMap().fit(*change(*sample_scans(20, 0)))


def test_another_laser_is_refused(laser_map):
    with pytest.raises(ValueError, match="same laser"):
        laser_map.locate(subjmap.ScanLog(sample_scans(2, 0)[0], FULL_CIRCLE))


@given(st.lists(st.floats(-3, 3), min_size=6, max_size=6))
def test_odometry_between_two_poses_leads_from_one_to_the_other(numbers):
    before, after = np.reshape(numbers, (2, 3))
    reached = compose_poses(before[None], subjmap.odometry_between(before, after))
    np.testing.assert_allclose(wrap_poses(reached - after), 0, atol=1e-9)


def test_tum_rows_hold_time_position_and_quaternion(tmp_path):
    subjmap.write_tum(tmp_path / "t.tum", [[1, 2, np.pi], [np.nan] * 3], times=[7.5, 8])
    np.testing.assert_allclose(np.loadtxt(tmp_path / "t.tum"), [7.5, 1, 2, 0, 0, 0, 1, 0])


def test_scans_are_located_in_a_real_building(shared_data):
    training, test = split_log(load_building("intel"), 0.7)
    located = subjmap.AppearanceMap().fit(training).locate(test)
    assert is_close(located, test.poses).mean() >= 0.92


def test_a_real_robot_is_tracked_by_its_raw_odometry(shared_data):
    log, wheels = load_building("csail"), load_raw_odometry("csail")[1:121:2]
    localizer, test = subjmap.AppearanceMap().fit(log[::2]).localizer(seed=0), log[1:121:2]
    localizer.reset(test.ranges[0])
    moves = subjmap.odometry_between(wheels[:-1], wheels[1:])
    states = np.array(
        [belief.state for belief in map(localizer.step, moves, test.ranges[1:], strict=True)]
    )
    assert is_close(states, test.poses[1:]).mean() >= 0.95

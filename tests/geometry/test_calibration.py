import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import subjmap
from subjmap.evaluation.metrics import align

TRUTH = np.random.default_rng(0).uniform(0, 20, (300, 2))
ROWS = [3, 50, 120, 200, 280]


def fit_map(states):
    class Given:
        def embed(self, features, transitions, dims):
            return subjmap.Embedded(states, state_space=subjmap.StateSpace(2))

    stages = {"density": "image-distance", "action_model": "procrustes", "planner": "iddfs"}
    unfitted = subjmap.SubjectiveMap(embedding=Given(), validate=False, **stages)
    return unfitted.fit(subjmap.Experience(TRUTH, [0] * 299))


@given(st.floats(0, 6.3), st.floats(1e-3, 1e3), st.sampled_from([-1, 1]), st.floats(0.7, 1.4))
def test_to_world_recovers_rotation_unit_handedness_and_stretch(angle, unit, sign, stretch):
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    world = unit * (TRUTH * [sign, stretch] @ rotation + 5)
    fitted = fit_map(TRUTH).calibrate_frame(ROWS, world[ROWS])
    np.testing.assert_allclose(fitted.to_world(TRUTH), world, atol=1e-6 * unit)


def test_five_noisy_points_come_close_to_the_best_alignment(tmp_path):
    rng = np.random.default_rng(1)
    states = TRUTH + rng.normal(0, 0.1, TRUTH.shape)
    fitted, errors, residuals = fit_map(states), [], []
    for _ in range(100):
        rows = rng.choice(300, 5, replace=False)
        if np.linalg.eigvalsh(np.cov(TRUTH[rows].T))[0] < 1:
            continue  # Nearly collinear points are refused.
        fitted.calibrate_frame(rows, TRUTH[rows])
        errors.append(np.linalg.norm(fitted.to_world(states) - TRUTH))
        residuals.append(fitted.calibration.residual)
    assert np.median(errors) < 1.3 * np.linalg.norm(align(states, TRUTH) - TRUTH)
    assert np.median(residuals) == pytest.approx(0.1 * np.sqrt(2), rel=0.25)
    fitted.save(tmp_path / "map.npz")
    loaded = subjmap.load(tmp_path / "map.npz")
    np.testing.assert_array_equal(loaded.to_world(states[0]), fitted.to_world(states[0]))


@pytest.mark.parametrize(
    ("rows", "positions", "message"),
    [
        (ROWS[:2], TRUTH[ROWS[:2]], "give at least 3"),
        (ROWS[:3], [[0, 0], [1, 1], [2, 2]], "collinear"),
        ([3, 3, 3], TRUTH[:3], "coincide"),
        (ROWS, TRUTH[np.roll(ROWS, 1)], "belongs to its row"),
        (ROWS, TRUTH[:4], r"shape \(4, 2\)"),
        ([0, 1, 300], TRUTH[:3], "integers below 300"),
    ],
)
def test_points_that_do_not_determine_the_frame_are_refused(rows, positions, message):
    fitted = fit_map(TRUTH)
    with pytest.raises(ValueError, match=message):
        fitted.calibrate_frame(rows, positions)
    with pytest.raises(ValueError, match="call calibrate_frame"):
        fitted.to_world(TRUTH)

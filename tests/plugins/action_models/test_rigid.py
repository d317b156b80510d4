import numpy as np
import pytest

from tests.support.known_maps import TURN, get_known_map

FORWARD, BACK, LEFT = 0, 1, 2


@pytest.mark.parametrize(
    ("start", "action", "end"),
    [
        ((-3, 0), FORWARD, (-2, 0)),
        ((-0.5, 3.2), FORWARD, (0.5, 3.2)),  # Through the door.
        ((-0.5, -2), FORWARD, (-0.5, -2)),  # Into the thin wall, from either side.
        ((0.5, -2), BACK, (0.5, -2)),
        ((-0.5, -1), LEFT, (-0.5, 0)),  # Along it.
        ((-4.6, 0), BACK, (-4.6, 0)),
    ],
)
def test_predict_respects_walls_and_doors(start, action, end):
    np.testing.assert_allclose(get_known_map("room").fitted.predict(start, action), end, atol=1e-9)


def test_a_turn_on_the_spot_is_never_blocked():
    known = get_known_map("driving")
    before, after = known.states([(-4.95, 0, np.pi), (-4.95, 0, np.pi + TURN)])
    np.testing.assert_allclose(known.fitted.predict(before, 2), after, atol=1e-9)


@pytest.mark.parametrize("speed", [0.3, 1.0])
def test_the_noise_grows_with_the_move_and_covers_the_true_noise(speed):
    known = get_known_map("steering")
    pipeline, states = known.fitted.pipeline, known.states((-3, 0, 0)).repeat(2000, axis=0)
    vector = pipeline.action_set.encode([speed, 0])
    moved = pipeline.action_model.sample(states, vector, np.random.default_rng(0))[:, 0] + 3
    assert np.median(moved) == pytest.approx(speed, abs=0.02)
    assert 0.1 * speed < moved[moved != 0].std() < 0.22 * speed


def test_outcomes_enumerate_success_and_failure():
    pipeline, states = get_known_map("room").fitted.pipeline, np.array([[-3.0, 0], [5.7, -3]])
    vector = pipeline.action_set.encode(FORWARD)
    outcomes, probabilities = pipeline.action_model.outcomes(
        states, vector, np.random.default_rng(0)
    )
    np.testing.assert_array_equal(outcomes[2:], states)
    np.testing.assert_allclose(probabilities.sum(axis=0), 1)
    assert 0 < probabilities[1, 0] < 0.05 < 0.8 < probabilities[1, 1] < 1

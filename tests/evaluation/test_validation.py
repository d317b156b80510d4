"""The validation accepts right maps and rejects each kind of wrong one, whatever embedded it."""

import pickle
from functools import cache

import numpy as np
import pytest

import subjmap

SIDE_STEPS = 12
MOVES = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])


@cache
def record_walk(wraps=False, step_count=1500):
    """The first two columns of an observation are the position, at a scale that only marks it."""
    rng = np.random.default_rng(0)
    actions = rng.integers(4, size=step_count // 3).repeat(3)
    positions = [np.full(2, SIDE_STEPS / 2)]
    for action in actions:
        moved = positions[-1] + MOVES[action] + rng.normal(0, 0.1, 2)
        positions.append(moved % SIDE_STEPS if wraps else moved.clip(0, SIDE_STEPS))
    positions = np.array(positions)
    frequencies = rng.integers(-2, 3, (2, 30)) if wraps else rng.normal(0, 1, (2, 30))
    waves = np.sin(positions @ frequencies * 2 * np.pi / SIDE_STEPS + rng.uniform(0, 7, 30))
    return subjmap.Experience(np.column_stack([1e-6 * positions, waves]), actions)


class Oracle:
    """Reads the true positions from the features, and applies ``distort`` to them."""

    def __init__(self, distort=lambda positions: positions):
        self.distort = distort

    def embed(self, features, transitions, dims):
        return subjmap.Embedded(self.distort(1e6 * features[:, :2]))


def fit_oracle(experience, *distort):
    return subjmap.SubjectiveMap(features="raw", embedding=Oracle(*distort)).fit(experience)


def create_registry(*candidates):
    class Defaults:
        @subjmap.hookimpl
        def subjmap_default(self, kind, situation):
            return {"features": "raw", "embedding": list(candidates)}.get(kind)

    return subjmap.Registry([Defaults])


def drop_axis(positions):
    return positions[:, :1]


def fold(positions):
    return np.abs(positions - [SIDE_STEPS / 2, 0])


def displace_second_half(positions):
    return positions + 30 * (np.arange(len(positions)) > len(positions) / 2)[:, None]


def bend_at_random(positions):
    """A smooth distortion that depends on the rows, as when the data do not determine a shape."""
    phase = positions.sum() % (2 * np.pi)
    return positions + 2 * np.sin(positions[:, ::-1] / 2 + phase)


def test_true_states_are_verified_with_a_small_error():
    fitted = fit_oracle(record_walk())
    assert fitted.quality.verified
    assert fitted.quality.score > 0.9
    assert fitted.quality.error < 0.1
    assert "estimated error" in fitted.summary()


@pytest.mark.parametrize(
    ("distort", "reason"),
    [
        (drop_axis, "lacks a coordinate"),
        (fold, "different states overlap"),
        (displace_second_half, "do not determine the map's shape"),
        (bend_at_random, "do not determine the map's shape"),
    ],
)
def test_named_wrong_embedding_is_fitted_and_reports_its_failure(distort, reason):
    fitted = fit_oracle(record_walk(), distort)
    assert not fitted.quality.verified
    assert fitted.quality.score < 0.5
    assert reason in fitted.quality.reason
    assert "failed validation" in fitted.summary()


def test_flat_map_of_a_torus_fails():
    assert "the map is cut" in fit_oracle(record_walk(wraps=True)).quality.reason


def test_states_that_the_actions_do_not_control_fail():
    experience = record_walk()
    actions = np.random.default_rng(1).permutation(experience.actions)
    quality = fit_oracle(subjmap.Experience(experience.observations, actions)).quality
    assert (quality.score, quality.verified) == (0, False)
    assert "forecasts held-out observations no better" in quality.reason


def test_refit_never_receives_the_held_out_rows():
    row_counts = []
    fit_oracle(record_walk(), lambda positions: row_counts.append(len(positions)) or positions)
    assert row_counts[0] == 1501
    assert set(row_counts[1:]) == {1126}


def test_failed_candidate_leads_to_the_next():
    registry = create_registry(Oracle(fold), Oracle())
    fitted = subjmap.SubjectiveMap(registry=registry).fit(record_walk())
    np.testing.assert_allclose(fitted.states, 1e6 * record_walk().observations[:, :2])


def test_refusal_leads_with_the_likeliest_cause_and_carries_rejected_states():
    registry = create_registry(Oracle(drop_axis), Oracle(bend_at_random))
    with pytest.raises(subjmap.NoMapError, match=r"^the data do not determine") as caught:
        subjmap.SubjectiveMap(registry=registry).fit(record_walk())
    candidates = pickle.loads(pickle.dumps(caught.value)).candidates
    assert [(each.test, each.states.shape) for each in candidates] == [
        ("lost axis", (1501, 1)),
        ("shape", (1501, 2)),
    ]


def test_default_map_that_cannot_be_checked_is_refused():
    with pytest.raises(subjmap.NoMapError, match="too few to hold any out"):
        subjmap.SubjectiveMap(registry=create_registry(Oracle())).fit(record_walk()[:40])


def test_validation_can_be_skipped_for_a_named_embedding_only():
    fitted = subjmap.SubjectiveMap(embedding="pca", dims=2, validate=False).fit(record_walk()[:99])
    assert fitted.quality.score is None
    with pytest.raises(ValueError, match="needs an embedding"):
        subjmap.SubjectiveMap(validate=False)

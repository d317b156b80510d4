import numpy as np

from subjmap_plugins.embeddings.encoder.impulses import find_resting_steps


def test_pushing_against_a_limit_is_rest_and_turning_round_is_not():
    rng = np.random.default_rng(0)
    forces = 0.05 * rng.choice([-1, 1], 100).repeat(20)
    positions, velocity = [0.0], 0.0
    for force in forces:
        positions.append(np.clip(positions[-1] + velocity + force, -8, 8))
        velocity = positions[-1] - positions[-2]
    at_limit = np.abs(positions) == 8
    increments = np.diff(positions + rng.normal(0, 0.05, len(positions)))
    is_resting = find_resting_steps(increments, forces, 0.05**2, np.ones(len(forces), dtype=bool))
    assert is_resting[at_limit[:-1] & at_limit[1:]].mean() > 0.7
    assert not is_resting[np.abs(positions[1:]) < 6].any()

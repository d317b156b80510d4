import numpy as np
import pytest

import subjmap
from tests.support.fault_worlds import GENERATORS


class Identity:
    def embed(self, features, transitions, dims):
        return subjmap.Embedded(features)


@pytest.mark.parametrize(("is_circle", "expected"), [(False, "rigid"), (True, "dynamics")])
def test_action_model_follows_from_the_states_of_an_unknown_embedding(is_circle, expected):
    actions = np.random.default_rng(0).integers(2, size=200).repeat(3)
    positions = np.append(0, np.cumsum(2.0 * actions - 1))
    circle = 4 * np.column_stack([np.cos(positions / 4), np.sin(positions / 4)])
    states = circle if is_circle else positions[:, None]
    unfitted = subjmap.SubjectiveMap(features="raw", embedding=Identity(), validate=False)
    fitted = unfitted.fit(subjmap.Experience(states, actions))
    assert fitted.stage_names["action_model"] == expected
    np.testing.assert_allclose(fitted.predict(states[300], actions[300]), states[301], atol=0.1)


def test_short_walk_that_crosses_the_seam_of_a_torus_is_not_accepted_unchecked():
    experience, _ = GENERATORS["wrap-around-discrete"](100, 500)
    with pytest.raises(subjmap.NoMapError):
        subjmap.SubjectiveMap().fit(experience)

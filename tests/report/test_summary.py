import numpy as np
import pytest

import subjmap


class TrueCorridor:
    """The true states of a corridor, in which action 2 is a no-op."""

    def __init__(self, cells):
        self.cells = cells

    def embed(self, features, transitions, dims):
        shifts = np.array([[1.0], [-1.0], [0.0]])[list(transitions.action_set.labels)]
        blocked = (np.diff(self.cells) == 0).astype(float)
        return subjmap.Embedded(
            self.cells[:, None], motions=subjmap.Motions(shifts), blocked=blocked
        )


def test_no_op_actions_are_not_counted_as_blocked_moves(tmp_path):
    # Each period has 6 moves, of which 2 hit a wall, and 2 no-ops.
    actions = [0, 0, 0, 2, 1, 1, 1, 2] * 10
    cells = np.array([0.0, *[1, 2, 2, 2, 1, 0, 0, 0] * 10])
    experience = subjmap.Experience(np.eye(3)[cells.astype(int)], actions)
    fitted = subjmap.SubjectiveMap(embedding=TrueCorridor(cells), validate=False).fit(experience)
    assert fitted.facts()["blocked_share"] == pytest.approx(1 / 3)
    fitted.report(tmp_path / "map.html")
    page = (tmp_path / "map.html").read_text(encoding="utf-8")
    assert "33.3% blocked" in page
    assert "100.0% blocked" not in page

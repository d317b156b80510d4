import numpy as np
import pytest

from subjmap_plugins.embeddings.lattice import trellis
from subjmap_plugins.embeddings.lattice.lattice import Lattice

LINE = Lattice(np.zeros(2, dtype=int), np.array([[[1], [-1]]]), np.eye(1))


@pytest.mark.parametrize("window", [3072, 40])
def test_action_failures_and_walls_are_decoded_across_windows(window, monkeypatch):
    monkeypatch.setattr(trellis, "WINDOW_ROWS", window)
    monkeypatch.setattr(trellis, "SMOOTHING_LAG_ROWS", window // 3)
    rng = np.random.default_rng(0)
    symbols = np.arange(9) % 3
    walls = np.zeros((2, 9))
    walls[0, -1] = walls[1, 0] = 0.999
    actions, cells = [-1, *rng.integers(2, size=300)], [4]
    for action in actions[1:]:
        cells.append(np.clip(cells[-1] + (1 - 2 * action) * (rng.random() > 0.1), 0, 8))
    emissions = [
        trellis.Emission(action, 0.1, matches + 1e-4, np.flatnonzero(matches), 0)
        for action, matches in zip(actions, symbols == symbols[cells, None], strict=True)
    ]
    corridor = trellis.Trellis(LINE, LINE.origin + np.arange(9), walls)
    poses, stayed = corridor.decode_episode(np.eye(9)[4], emissions)
    assert (poses - LINE.origin).tolist() == cells
    assert stayed[1:].tolist() == (np.diff(cells) == 0).tolist()

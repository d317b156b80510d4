import gymnasium as gym
import pytest

import subjmap
from subjmap.evaluation import validation
from subjmap.evaluation.forecast import track_segments


@pytest.mark.parametrize(("max_corrupt_count", "is_verified"), [(1, True), (4, False)])
def test_larger_sample_decides_after_failed_tracking(monkeypatch, max_corrupt_count, is_verified):
    def track_with_offset(*arguments):
        track = track_segments(*arguments)
        return track._replace(states=track.states + 5 * (arguments[-1] <= max_corrupt_count))

    monkeypatch.setattr(validation, "SEGMENT_COUNT", 1)
    monkeypatch.setattr(validation, "REPEATED_SEGMENT_COUNT", 4)
    monkeypatch.setattr(validation, "track_segments", track_with_offset)
    env = gym.make("RangeRoom-v0", beams=30, step=0.2, action_noise=0.1, task="explore")
    fitted = subjmap.SubjectiveMap(embedding="are-graph").fit(subjmap.collect(env, 600, seed=0))
    assert fitted.quality.verified == is_verified

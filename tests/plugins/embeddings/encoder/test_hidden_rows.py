"""A fixed camera above a room, in which a band hides the agent."""

import numpy as np
import pytest

import subjmap
from subjmap_plugins.embeddings.encoder.hidden_rows import interpolate_rows, select_bridged_rows
from subjmap_plugins.embeddings.encoder.timeline import Timeline
from tests.support.dynamic_worlds import record_world

HIDDEN_ROWS = slice(20, 28)


def render_frames(positions):
    offsets = np.indices((40, 40)).transpose(1, 2, 0) - (3 + 2 * positions)[:, None, None]
    frames = np.uint8(200) * (np.vecdot(offsets, offsets) < 5)
    frames[:, HIDDEN_ROWS] = 90
    return frames


def record_frames(seed, steps):
    recording = record_world("sliding", seed, steps)
    positions = recording.infos["position"]
    frames = render_frames(positions)
    return subjmap.Experience(frames, recording.actions, starts=recording.starts), positions


@pytest.fixture(scope="module")
def fitted():
    return subjmap.SubjectiveMap(embedding="are-encoder").fit(record_frames(0, 3000)[0])


def test_hidden_rows_are_marked_and_interpolated(fitted):
    experience, positions = record_frames(0, 3000)
    is_visible = experience.observations.max(axis=(1, 2)) == 200
    assert 0.05 < 1 - is_visible.mean() < 0.3
    np.testing.assert_array_equal(fitted.pipeline.embedded.is_observed, is_visible)
    assert fitted.quality.verified
    assert subjmap.score(fitted.states, positions).error < 1


def test_long_gaps_raise_the_error_estimate():
    is_hidden = np.arange(100) % 50 > 10
    transitions = subjmap.Transitions(np.zeros(99, dtype=int), np.array([0]))
    timeline = Timeline.from_transitions(transitions)
    rows = select_bridged_rows(is_hidden, timeline)
    visible = subjmap.Embedded(
        1.0 * rows[:, None], state_space=subjmap.StateSpace(1), breaks=np.array([10])
    )
    embedded = interpolate_rows(visible, rows, timeline.select_rows(rows), timeline)
    np.testing.assert_allclose(embedded.states[:, 0], np.minimum(np.arange(100), 60))
    assert embedded.breaks.tolist() == [50]
    assert embedded.error_estimate > 3


def test_a_saved_map_tracks_the_agent_while_it_is_hidden(fitted, tmp_path):
    fitted.save(tmp_path / "map.npz")
    experience, positions = record_frames(1, 400)
    states = subjmap.load(tmp_path / "map.npz").transform(experience)
    assert subjmap.score(states, positions).r2 > 0.95


def test_a_frame_without_the_agent_locates_nothing(fitted):
    assert fitted.localizer().reset(render_frames(np.array([[10.25, 4.0]]))[0]).lost

"""Files that earlier releases saved still open, and still give their answers."""

from pathlib import Path

import numpy as np
import pytest

import subjmap

MAPS = sorted(Path(__file__).parent.glob("version-*/*.map.npz"))


@pytest.fixture(params=MAPS, ids=lambda path: f"{path.parent.name}-{path.name.split('.')[0]}")
def path(request):
    return request.param


def test_a_released_map_gives_its_answers(path):
    fitted = subjmap.load(path)
    run = subjmap.read_experience(str(path).replace(".map.", ".run."))
    expected = run.infos["answer"]
    if isinstance(fitted, subjmap.AppearanceMap):
        np.testing.assert_allclose(fitted.locate(run.observations), expected, atol=0.02)
        return
    np.testing.assert_array_equal(fitted.states[: len(run)], run.infos["state"])
    assert np.median(np.linalg.norm(fitted.transform(run) - expected, axis=1)) < 0.3
    plan = fitted.plan(fitted.states[0], fitted.states[len(run) - 1])
    assert np.linalg.norm(plan.states[-1] - fitted.states[len(run) - 1]) < 1.5
    assert fitted.stage_names["embedding"] in fitted.summary()


def test_the_files_cover_every_built_in_stage_that_saves_anything():
    saved = {stage for path in MAPS for stage in subjmap.load(path).stage_names.items()}
    built_in = {
        (registration.kind, registration.name)
        for registration in subjmap.Registry().registrations
        if "subjmap_plugins" in registration.provider and registration.kind != "embedding"
    }
    assert built_in <= saved

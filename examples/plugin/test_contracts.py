import pytest
import subjmap_example

import subjmap

NAMES = {
    "features": "random-projection",
    "embedding": "counted-steps",
    "action_model": "mean-shifts",
    "density": "nearest-view",
    "planner": "best-first",
}


@pytest.mark.parametrize("kind", NAMES)
def test_component_keeps_its_contract(kind):
    subjmap.check_component(kind, subjmap.Registry([subjmap_example]).factory(kind, NAMES[kind]))

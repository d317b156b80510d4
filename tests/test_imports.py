import subprocess
import sys

import subjmap


def test_importing_and_listing_plugins_loads_nothing_heavy():
    script = "import sys, subjmap; subjmap.SubjectiveMap(); subjmap.Registry(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "subjmap_plugins" in loaded.split()
    assert not {"torch", "cvxpy", "matplotlib", "numba", "sklearn"} & set(loaded.split())


def test_every_public_name_resolves():
    assert all(getattr(subjmap, name) is not None for name in subjmap.__all__)

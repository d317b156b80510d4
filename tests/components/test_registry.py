import pytest

import subjmap
from subjmap_plugins.features.raw import RawFeatures


class Flat(RawFeatures):
    pass


def offering(name):
    class Outside:
        @subjmap.hookimpl
        def subjmap_features(self):
            return {name: Flat}

    return Outside


class Misspelled:
    @subjmap.hookimpl
    def subjmap_feature(self):
        return {}


class Crashing:
    @subjmap.hookimpl
    def subjmap_planners(self):
        raise RuntimeError("no licence key")


class Shapeless:
    @subjmap.hookimpl
    def subjmap_planners(self):
        return [Flat]


@pytest.mark.parametrize(
    ("broken", "reason"),
    [(Misspelled, "subjmap_feature"), (Crashing, "no licence key"), (Shapeless, "dict of names")],
)
def test_a_broken_plugin_is_reported_and_leaves_the_rest_working(broken, reason):
    registry = subjmap.Registry([broken, offering("flat")])
    assert reason in registry.failures[broken.__name__]
    assert registry.factory("features", "flat") is Flat
    assert "astar" in registry.list_names("planner")


def test_a_broken_import_is_reported_under_its_package(tmp_path, monkeypatch):
    info = tmp_path / "faulty-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: faulty\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[subjmap]\nbuiltin = faulty_module\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry = subjmap.Registry()
    assert list(registry.failures) == ["faulty (faulty_module)"]
    assert "are" in registry.list_names("embedding")
    with pytest.raises(subjmap.PluginError, match=r"faulty .* failed to load"):
        registry.factory("embedding", "from-faulty")


def test_a_name_clash_names_both_providers():
    with pytest.raises(subjmap.PluginError, match=r"both subjmap \(subjmap_plugins\) and Outside"):
        subjmap.Registry([offering("pca")]).factory("features", "pca")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(
        subjmap.PluginError, match=r"'pac'; the known ones are controlled, pca, .*raw"
    ):
        subjmap.Registry().factory("features", "pac")

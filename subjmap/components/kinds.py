"""The kinds of stage, in the order in which data flows through them."""

from typing import NamedTuple

from subjmap.components import protocols


class Kind(NamedTuple):
    noun: str
    hook: str
    methods: tuple[str, ...]


def _create_kind(noun: str, hook: str, protocol: type) -> Kind:
    return Kind(noun, hook, tuple(name for name in vars(protocol) if not name.startswith("_")))


KINDS = {
    "features": _create_kind("feature extractor", "subjmap_features", protocols.FeatureExtractor),
    "embedding": _create_kind("embedding", "subjmap_embeddings", protocols.Embedding),
    "action_model": _create_kind("action model", "subjmap_action_models", protocols.ActionModel),
    "density": _create_kind("density model", "subjmap_densities", protocols.DensityModel),
    "planner": _create_kind("planner", "subjmap_planners", protocols.Planner),
}

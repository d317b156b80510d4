"""Choose the stages that the user left open from the data and the embedding."""

from collections.abc import Iterator

from subjmap import Candidate, Embedded, Situation, hookimpl
from subjmap_plugins.embeddings import are, are_encoder, are_loop, are_symbolic
from subjmap_plugins.features.pca import PrincipalComponents

APPEARANCE_COMPONENTS = 20

# The stages that follow an embedding with an encoder.
CONTINUOUS_STAGES = {"action_model": "dynamics", "density": "encoded", "planner": "feedback"}
DISCRETE_STAGES = {
    "action_model": "transition-table",
    "density": "encoded",
    "planner": "max-probability",
}


@hookimpl(trylast=True)
def subjmap_default(kind: str, situation: Situation) -> object:
    if situation.transitions is None:
        return _choose_appearance_stage(kind, situation)
    if kind == "features":
        return "controlled" if situation.chosen.get("embedding") == "are-encoder" else "pca"
    if kind == "embedding":
        return _iterate_embeddings(situation)
    embedded = situation.embedded
    if embedded is not None and embedded.encoder is not None and embedded.state_space is not None:
        return (DISCRETE_STAGES if embedded.state_space.is_discrete else CONTINUOUS_STAGES)[kind]
    exact = situation.chosen["embedding"] in ("are", "sde") and "labels" in situation.provided
    if not exact and kind != "density" and embedded is not None and not _is_rigid(embedded):
        return CONTINUOUS_STAGES[kind]
    if kind == "action_model":
        return "procrustes" if exact else "rigid"
    if kind == "density":
        if "lattice" in situation.provided:
            return "symbol-table"
        return "image-distance" if exact else "interpolated"
    return "iddfs" if exact else "astar"


def _is_rigid(embedded: Embedded) -> bool:
    """Without learned motions, ``rigid`` fits shifts, which move neither angles nor velocities."""
    space = embedded.state_space
    is_euclidean = space is None or not (space.angle_count or space.velocity_count)
    return embedded.motions is not None or is_euclidean


def _iterate_embeddings(situation: Situation) -> Iterator[object]:
    """Yield candidates, the most accurate first. A test runs only once those before it failed."""
    features, transitions = situation.features, situation.transitions
    assert features is not None and transitions is not None
    has_labels = "labels" in situation.provided
    if has_labels and are.is_applicable(features, transitions):
        yield Candidate("are", is_exact=are.is_scripted(transitions))
    encoder = Candidate("are-encoder", features="controlled")
    # Only the encoder keeps state numbers apart that differ in something other than position.
    has_state_numbers = are_encoder.has_symbol_layout(features, transitions)
    if has_state_numbers:
        yield encoder
    if has_labels and are_symbolic.is_applicable(features, transitions):
        yield "are-symbolic"
    if has_state_numbers:
        return
    if are_loop.is_applicable(features, transitions):
        yield "are-loop"
    yield "are-graph"
    yield encoder


def _choose_appearance_stage(kind: str, situation: Situation) -> object:
    scans = situation.scans
    on_beams = scans is not None and situation.chosen.get("density") in (None, "scan-field")
    if kind == "features":
        return "raw" if on_beams else PrincipalComponents(components=APPEARANCE_COMPONENTS)
    if on_beams and situation.chosen["features"] == "raw":
        return "scan-field"
    return "matern"

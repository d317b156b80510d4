"""Fit the stages of one pipeline, in data flow order."""

from dataclasses import replace
from typing import Any

from subjmap.arrays import Array
from subjmap.components.capabilities import EmbeddingConsumer, TransitionConsumer, supports
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.components.extraction import fit_features, validate_embedding
from subjmap.components.pipeline import Pipeline
from subjmap.components.resolver import StageResolver
from subjmap.data.experience import Experience
from subjmap.data.transitions import Transitions
from subjmap.progress import report_progress


def fit_extractor(stages: StageResolver, experience: Experience) -> Array:
    """Fit the feature extractor, and return the (T, q) features."""
    transitions = experience.transitions
    stages.resolve("features", transitions=transitions)
    if supports(stages["features"], TransitionConsumer):
        stages["features"].use_transitions(transitions)
    return fit_features(stages["features"], experience.observations, stages.describe("features"))


def fit_embedding(
    stages: StageResolver, features: Array, transitions: Transitions, dims: int | None
) -> Embedded:
    """Embed ``features``. The result has a state space."""
    # Stages that the user named are checked before the embedding spends any time.
    stages.resolve(*stages.components, transitions=transitions, features=features)
    embedded = stages["embedding"].embed(features, transitions, dims)
    embedded = validate_embedding(embedded, len(features), dims, stages.describe("embedding"))
    return replace(embedded, state_space=resolve_state_space(embedded, transitions))


def fit_density(
    density: Any, embedded: Embedded, features: Array, transitions: Transitions
) -> None:
    if supports(density, EmbeddingConsumer):
        density.use_embedding(embedded)
    if supports(density, TransitionConsumer):
        density.use_transitions(transitions)
    density.fit(embedded.states, features)


def fit_models(
    stages: StageResolver,
    embedded: Embedded,
    features: Array,
    experience: Experience,
    *,
    with_planner: bool = True,
) -> Pipeline:
    """Resolve and fit the stages that follow the embedding."""
    transitions = experience.transitions
    known = {"transitions": transitions, "features": features, "embedded": embedded}
    stages.resolve("action_model", "density", "planner", **known)
    report_progress("fitting models", 0, 3)
    stages["action_model"].fit(embedded, transitions)
    report_progress("fitting models", 1, 3)
    fit_density(stages["density"], embedded, features, transitions)
    report_progress("fitting models", 2, 3)
    if with_planner:
        stages["planner"].fit(embedded, transitions, stages["action_model"])
    report_progress("fitting models", 3, 3)
    return Pipeline(
        extractor=stages["features"],
        action_model=stages["action_model"],
        density=stages["density"],
        planner=stages["planner"],
        embedded=embedded,
        transitions=transitions,
        features=features,
        observation_shape=experience.observations.shape[1:],
    )

"""Add experience to a fitted map, in the same coordinates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.components.pipeline import Pipeline
from subjmap.components.resolver import StageResolver
from subjmap.data.action_spaces import deserialize_space
from subjmap.data.experience import Experience
from subjmap.errors import CandidateDiagnostics, IncompatibleError, NoMapError
from subjmap.evaluation.validation import MapValidator, compute_tolerance
from subjmap.fitting.alignment import align_embedding
from subjmap.fitting.appending import append_tracked, is_localized
from subjmap.fitting.selection import (
    describe_refusal,
    diagnose_candidate,
    iterate_candidates,
    refit_stages,
)
from subjmap.fitting.stages import fit_embedding, fit_models
from subjmap.localization.belief import Belief
from subjmap.localization.localizer import iterate_beliefs

MODEL_KINDS = ("action_model", "density", "planner")
TRACKED_KEY = "tracked_observations"
MAX_TRACKED_FRACTION = 0.2  # Tracked states are less accurate than embedded ones.
MIN_OVERLAP_STEPS = 10
MIN_LOCALIZED_FRACTION, MIN_AGREEMENT_FRACTION = 0.75, 0.98


def extend_pipeline(
    pipeline: Pipeline,
    stages: StageResolver,
    experience: Experience,
    dims: int | None,
    validate: bool,
) -> tuple[Pipeline, dict[str, str]]:
    """Return a new pipeline for the old and the new rows, and its stages' names.

    A small addition inside the mapped area is localized. Anything else is embedded again together
    with the old rows, aligned, and validated. ``stages`` holds copies of the fitted components.
    """
    added = _as_feature_experience(pipeline, experience)
    combined = Experience.concatenate([_restore_experience(pipeline), added])
    tracked_count = pipeline.embedded.details.get(TRACKED_KEY, 0) + len(added)
    is_small = tracked_count <= MAX_TRACKED_FRACTION * len(combined)
    beliefs = _localize(pipeline, experience, stop_at_overlap=not is_small)
    embedded = append_tracked(pipeline, added, beliefs) if is_small and beliefs else None
    if embedded is None:
        stages, embedded = _embed_again(
            pipeline, stages, combined, dims, beliefs if is_small else [], validate
        )
    else:
        embedded = replace(embedded, details=embedded.details | {TRACKED_KEY: tracked_count})
    extended = replace(
        fit_models(stages, embedded, combined.observations, combined),
        observation_shape=pipeline.observation_shape,
        calibration=pipeline.calibration,
        original_scaling=pipeline.scaling,
    )
    return extended, stages.names


def _as_feature_experience(pipeline: Pipeline, experience: Experience) -> Experience:
    """A map keeps features, not observations, so its extractor stays as it is."""
    return Experience(
        pipeline.extract(experience.observations),
        experience.actions,
        starts=experience.starts,
        terminated=experience.terminated,
        action_space=experience.action_space,
        key=experience.key,
    )


def _restore_experience(pipeline: Pipeline) -> Experience:
    transitions = pipeline.transitions
    space = transitions.action_space_json
    return Experience(
        pipeline.features,
        transitions.actions,
        starts=transitions.starts,
        terminated=transitions.terminated,
        action_space=None if space is None else deserialize_space(space),
        key=transitions.observation_key,
    )


def _localize(pipeline: Pipeline, added: Experience, stop_at_overlap: bool) -> list[Belief]:
    """Track ``added``, and refuse it unless part of it follows the map."""
    labels = pipeline.action_set.labels
    if labels is not None and not set(added.transitions.action_set.labels or ()) <= set(labels):
        return []  # The map cannot follow a new action, so the embedding must find the overlap.
    beliefs, run_length, has_overlap = [], 0, False
    required = min(MIN_OVERLAP_STEPS, int(np.diff([*added.starts, len(added)]).max()) // 2)
    for belief in iterate_beliefs(pipeline, added):
        beliefs.append(belief)
        # An ambiguous belief counts: some aliased state does explain the observations.
        run_length = 0 if belief.lost else run_length + 1
        has_overlap |= run_length > required
        if has_overlap and stop_at_overlap:
            break
    if not has_overlap:
        raise NoMapError(
            "no part of the new experience follows the map: it comes from another environment, or "
            "never enters the mapped area; fit it separately, or record a run that crosses both"
        )
    return beliefs


def _embed_again(
    pipeline: Pipeline,
    stages: StageResolver,
    combined: Experience,
    dims: int | None,
    beliefs: list[Belief],
    validate: bool,
) -> tuple[StageResolver, Embedded]:
    """``beliefs`` are the old map's, for all added rows or for none."""
    features, diagnostics = combined.observations, []
    for own_stages in _iterate_stages(stages, combined):
        name = own_stages.names["embedding"]
        try:
            embedded = fit_embedding(own_stages, features, combined.transitions, dims)
            embedded = align_embedding(embedded, pipeline.embedded)
            _require_old_states_kept(pipeline, embedded.states)
        except (NoMapError, IncompatibleError, np.linalg.LinAlgError) as error:
            diagnostics.append(CandidateDiagnostics(name, str(error)))
            continue
        quality = pipeline.embedded.quality
        if not validate or (quality.verified and _agrees_with_tracking(embedded, beliefs)):
            return own_stages, replace(embedded, quality=quality)
        refit = partial(refit_stages, own_stages, combined, features, dims, keeps_extractor=True)
        validation = MapValidator(embedded, features, combined, refit).validate()
        failure = validation.failure
        # The result must be no less trustworthy than the map was.
        if not failure or quality.has_failed or (failure.test == "data" and not quality.verified):
            return own_stages, replace(embedded, quality=validation.quality)
        diagnostics.append(diagnose_candidate(name, embedded, validation))
    raise NoMapError(describe_refusal(diagnostics), diagnostics)


def _agrees_with_tracking(embedded: Embedded, beliefs: list[Belief]) -> bool:
    """A held-out test without a refit: the old map has never seen the rows that it localized."""
    rows = np.flatnonzero([is_localized(belief) for belief in beliefs])
    if not beliefs or len(rows) < MIN_LOCALIZED_FRACTION * len(beliefs):
        return False
    assert embedded.state_space is not None
    tracked = np.array([beliefs[row].state for row in rows])
    distances = embedded.state_space.compute_distances(
        embedded.states[rows - len(beliefs)], tracked
    )
    tolerance = compute_tolerance(embedded.states, embedded.state_space)
    return bool(np.mean(distances < tolerance) >= MIN_AGREEMENT_FRACTION)


def _iterate_stages(stages: StageResolver, combined: Experience) -> Iterator[StageResolver]:
    """The map's own stages, then the defaults: a longer recording may need another embedding."""
    defaults = stages.exclude("embedding", *MODEL_KINDS)
    candidates = iterate_candidates(defaults, combined, combined.observations)
    tried = set()
    for each in chain([stages], (defaults.replace(embedding=c.embedding) for c in candidates)):
        if each.names["embedding"] not in tried:
            tried.add(each.names["embedding"])
            yield each


def _require_old_states_kept(pipeline: Pipeline, states: Array) -> None:
    space, old = pipeline.state_space, pipeline.states
    displacement = np.sqrt(np.mean(space.compute_distances(old, states[: len(old)]) ** 2))
    if displacement > compute_tolerance(old, space) and pipeline.embedded.quality.verified:
        raise NoMapError(
            f"the new experience would move the old states by {displacement:.2g} steps, so it "
            "contradicts the map; check that it comes from the same, unchanged environment"
        )

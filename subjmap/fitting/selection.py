"""Fit candidate embeddings in order, and keep the first whose map passes the validation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from subjmap.arrays import Array
from subjmap.components.capabilities import TransitionConsumer, supports
from subjmap.components.embedded import Embedded, Quality
from subjmap.components.extraction import extract_features
from subjmap.components.hooks import Candidate
from subjmap.components.pipeline import Pipeline
from subjmap.components.resolver import StageResolver
from subjmap.data.experience import Experience
from subjmap.errors import CandidateDiagnostics, DisconnectedError, IncompatibleError, NoMapError
from subjmap.evaluation.validation import MapValidator, Validation
from subjmap.fitting.stages import fit_embedding, fit_extractor, fit_models

EXACT_QUALITY = Quality(reason="a short run is solved exactly, with too few steps to hold any out")
MODEL_TESTS = ("forecast", "tracking")
"""The tests that a poor action model or density can fail on a right map."""
TESTS_BY_PROGRESS = ("lost axis", "overlap", "discontinuity", "data", "shape", *MODEL_TESTS)
MAX_PLAUSIBLE_ERROR_STEPS = 50  # Above this estimate, an embedding's model does not apply at all.


def fit_pipeline(
    stages: StageResolver, experience: Experience, dims: int | None, validate: bool
) -> tuple[Pipeline, dict[str, str]]:
    """Return the fitted pipeline and its stages' names.

    An embedding that the user named is fitted whatever its quality. Otherwise the result is
    valid, or a ``NoMapError`` with every candidate's diagnostics.
    """
    named = set(stages.components)
    features = fit_extractor(stages, experience)
    is_named = "embedding" in named
    diagnostics: list[CandidateDiagnostics] = []
    incompatibilities: list[IncompatibleError] = []
    for candidate in iterate_candidates(stages, experience, features):
        own_stages, own_features = stages, features
        if not is_named:
            own_stages = stages.replace(embedding=candidate.embedding)
        name = own_stages.names["embedding"]
        try:
            if candidate.features is not None and "features" not in named:
                own_stages = own_stages.replace(features=candidate.features)
                own_features = fit_extractor(own_stages, experience)
            embedded = fit_embedding(own_stages, own_features, experience.transitions, dims)
            validation = Validation(EXACT_QUALITY if validate else Quality(), None, {})
            if validate and not candidate.is_exact:
                refit = partial(refit_stages, own_stages, experience, own_features, dims)
                validation = MapValidator(embedded, own_features, experience, refit).validate()
            if is_named or _is_acceptable(validation, named):
                embedded = replace(embedded, quality=validation.quality)
                return fit_models(own_stages, embedded, own_features, experience), own_stages.names
            diagnostics.append(diagnose_candidate(name, embedded, validation))
        except (NoMapError, IncompatibleError, np.linalg.LinAlgError) as error:
            if is_named:
                raise
            if isinstance(error, IncompatibleError):
                incompatibilities.append(error)
            test = "data" if isinstance(error, DisconnectedError) else None
            diagnostics.append(CandidateDiagnostics(name, str(error), test))
    if incompatibilities and len(incompatibilities) == len(diagnostics):
        raise incompatibilities[0]
    raise NoMapError(describe_refusal(diagnostics), diagnostics)


def iterate_candidates(
    stages: StageResolver, experience: Experience, features: Array
) -> Iterator[Candidate]:
    if "embedding" in stages.components:
        yield Candidate(stages["embedding"])
        return
    choice = stages.choose_default(
        "embedding", transitions=experience.transitions, features=features
    )
    for each in choice if isinstance(choice, list | Iterator) else [choice]:
        yield each if isinstance(each, Candidate) else Candidate(each)


def refit_stages(
    stages: StageResolver,
    experience: Experience,
    features: Array,
    dims: int | None,
    rows: Array,
    keeps_extractor: bool = False,
) -> tuple[Pipeline, Array]:
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    parts = [experience[run[0] : run[-1] + 1] for run in runs]
    training = parts[0] if len(parts) == 1 else Experience.concatenate(parts)
    stages = stages.duplicate("action_model", "density")
    # An extractor that learns from the actions would leak the held-out ones.
    if supports(stages["features"], TransitionConsumer) and not keeps_extractor:
        stages = stages.duplicate("features")
        fit_extractor(stages, training)
        observations = experience.observations
        features = extract_features(stages["features"], observations, observations.shape[1:])
    embedded = fit_embedding(stages, features[rows], training.transitions, dims)
    return fit_models(stages, embedded, features[rows], training, with_planner=False), features


def _is_acceptable(validation: Validation, named: set[str]) -> bool:
    if validation.failure is None:
        return True
    return validation.failure.test in MODEL_TESTS and bool(named & {"action_model", "density"})


def diagnose_candidate(
    name: str, embedded: Embedded, validation: Validation
) -> CandidateDiagnostics:
    assert validation.failure is not None
    test, reason = validation.failure
    return CandidateDiagnostics(name, reason, test, embedded.states, validation.statistics)


def describe_refusal(diagnostics: list[CandidateDiagnostics]) -> str:
    """Lead with the candidate that passed the most tests: its cause is the likeliest."""
    if not diagnostics:
        return "no plugin suggests an embedding for this experience; name one with embedding="
    first, *others = sorted(diagnostics, key=_rank_candidate, reverse=True)
    lines = [f"{first.reason} (embedding {first.embedding!r})"]
    lines += [f"Also tried {each.embedding!r}: {each.reason}" for each in others]
    return "\n".join(lines)


def _rank_candidate(candidate: CandidateDiagnostics) -> int:
    is_implausible = candidate.statistics.get("error_steps", 0) > MAX_PLAUSIBLE_ERROR_STEPS
    if candidate.test is None or (candidate.test == "shape" and is_implausible):
        return -1
    return TESTS_BY_PROGRESS.index(candidate.test)

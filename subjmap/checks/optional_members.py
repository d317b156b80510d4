"""The rules of the optional members in ``capabilities``. Each applies if the member exists."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.checks.subject import PROBE_COUNT, ComponentUnderTest, create_rng, is_close, require
from subjmap.components import capabilities
from subjmap.components.capabilities import CAPABILITIES, get_members, supports
from subjmap.components.kinds import KINDS
from subjmap.geometry.poses import PoseSpace

MISSPELLING_SIMILARITY = 0.88


def _check_member_names(subject: ComponentUnderTest) -> None:
    component = subject.create_fitted()
    present = {name for name in dir(component) if not name.startswith("_")}
    declared = set().union(*map(get_members, CAPABILITIES[subject.kind]))
    # A fitted attribute may well be named after a method, as candidates_ is.
    others = present - declared - set(KINDS[subject.kind].methods)
    methods = {name for name in others if callable(getattr(component, name, None))}
    for member in sorted(declared - present):
        for name in get_close_matches(member, methods, 1, MISSPELLING_SIMILARITY):
            require(False, f"it has {name}, which is never called; the optional member is {member}")


def _check_member_results(subject: ComponentUnderTest) -> None:
    component = subject.create_fitted()
    for capability in CAPABILITIES[subject.kind]:
        if capability in _CHECKS and supports(component, capability):
            _CHECKS[capability](component, subject.states[:PROBE_COUNT], subject)


def _require_shape(member: str, value: Any, shape: tuple[int, ...]) -> None:
    require(np.shape(value) == shape, f"{member} gave shape {np.shape(value)}, not {shape}")
    require(not np.isnan(value).any(), f"{member} gave NaN")


def _check_inverse(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    observations = subject.sample.experience.observations[:PROBE_COUNT]
    restored = component.inverse_transform(component.transform(observations))
    _require_shape("inverse_transform", restored, observations.shape)


def _check_outcomes(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    action = subject.transitions.vectors[0]
    outcomes, probabilities = component.outcomes(states, action, create_rng())
    count = len(probabilities)
    _require_shape("outcomes", probabilities, (count, len(states)))
    _require_shape("outcomes", outcomes, (count * len(states), states.shape[1]))
    is_distribution = np.allclose(np.sum(probabilities, axis=0), 1) and np.min(probabilities) >= 0
    require(is_distribution, "the probabilities of each state's outcomes must sum to 1")


def _check_collisions(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    odds = component.compute_collision_odds(states[:-1], states[1:])
    _require_shape("compute_collision_odds", odds, (len(states) - 1,))
    require(np.min(odds) >= 0, "compute_collision_odds gave negative odds")
    require(component.is_known(states).any(), "is_known is false at recorded states")
    require(not component.is_known(states + 1e3).any(), "is_known is true far from the map")


def _check_background(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    _require_shape("log_background", component.log_background(subject.sample.features[0]), ())


def _check_match(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    for is_tracked in (False, True):
        feature = subject.sample.features[0]
        log_odds = component.compute_match_log_odds(feature, states[0], is_tracked=is_tracked)
        _require_shape("compute_match_log_odds", log_odds, ())


def _check_saturation(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    _require_shape("log_ample", component.log_ample(subject.sample.features[0]), ())


def _check_candidates(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    candidates, prior = component.candidates(subject.sample.features[0])
    _require_shape("candidates", candidates, (max(len(candidates), 1), states.shape[1]))
    is_valid = np.shape(prior) in ((), (len(candidates),)) and np.all(np.greater(prior, 0))
    require(is_valid, "candidates must give one positive prior, or one for each state")


def _check_coverage(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    mask = np.asarray(component.unmapped(states))
    require(mask.shape == (len(states),) and mask.dtype == bool, "unmapped must give a (P,) mask")


def _check_blur(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    require(0 <= component.blur_ < np.inf, f"blur_ is {component.blur_}, not a deviation")


def _check_batch(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    features = subject.sample.features[:3]
    expected = [component.log_likelihood(feature, states) for feature in features]
    is_equal = is_close(component.log_likelihoods(features, states), expected)
    require(is_equal, "the rows of log_likelihoods differ from log_likelihood")


def _check_moments(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    means, variances = component.moments(states)
    for values in (means, variances):
        _require_shape("moments", values, (len(states), subject.sample.features.shape[1]))
    require(np.min(variances) > 0, "moments gave a variance that is not positive")


def _check_proposals(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    if states.shape[1] == 2:
        poses = component.propose(subject.sample.features[:3], PoseSpace(1.0))
        _require_shape("propose", poses, (3, np.shape(poses)[1], 2))


def _check_refinement(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    if states.shape[1] == 2:
        initial = np.stack([states] * 3)
        poses, scores = component.refine(subject.sample.features[:3], initial, PoseSpace(1.0))
        _require_shape("refine", scores, (3, np.shape(scores)[1]))
        _require_shape("refine", poses, (*np.shape(scores), 2))


def _check_policy(component: Any, states: Array, subject: ComponentUnderTest) -> None:
    action = component.make_policy(subject.farthest_state, subject.model).act(states[0])
    _require_shape("the policy's act", action, (subject.transitions.action_set.width,))


_CHECKS: dict[type, Callable[[Any, Array, ComponentUnderTest], None]] = {
    capabilities.InvertibleExtractor: _check_inverse,
    capabilities.OutcomeModel: _check_outcomes,
    capabilities.CollisionModel: _check_collisions,
    capabilities.BackgroundDensity: _check_background,
    capabilities.MatchingDensity: _check_match,
    capabilities.SaturatingDensity: _check_saturation,
    capabilities.CandidateDensity: _check_candidates,
    capabilities.CoverageDensity: _check_coverage,
    capabilities.BlurredDensity: _check_blur,
    capabilities.BatchDensity: _check_batch,
    capabilities.MomentDensity: _check_moments,
    capabilities.ProposingDensity: _check_proposals,
    capabilities.RefiningDensity: _check_refinement,
    capabilities.PolicyPlanner: _check_policy,
}
OPTIONAL_RULES: dict[str, Callable[[ComponentUnderTest], object]] = {
    "spells its optional members as declared": _check_member_names,
    "keeps the contracts of its optional members": _check_member_results,
}

"""The rules of each kind of stage. A rule raises an error where it is broken."""

import copy
import json
from collections.abc import Callable

import numpy as np

from subjmap.checks.subject import PROBE_COUNT, ComponentUnderTest, create_rng, is_close, require
from subjmap.components.extraction import validate_embedding, validate_rows
from subjmap.components.map_files import DATA_TYPES
from subjmap.components.registry import get_installed_registry
from subjmap.data.transitions import Transitions
from subjmap.errors import NoPlanError, PluginError
from subjmap.serialization.codec import Deserializer, Serializer


def _check_inputs_unchanged(subject: ComponentUnderTest) -> None:
    duplicate = ComponentUnderTest(subject.kind, subject.make, copy.deepcopy(subject.sample))
    duplicate.compute_result(duplicate.create_fitted())
    before, after = subject.sample, duplicate.sample
    unchanged = (
        np.array_equal(before.experience.observations, after.experience.observations)
        and np.array_equal(before.features, after.features)
        and np.array_equal(before.embedded.states, after.embedded.states)
    )
    require(unchanged, "it changed an array that it was given; work on a copy")


def _check_repeatability(subject: ComponentUnderTest) -> None:
    component = subject.create_fitted()
    first = copy.deepcopy(subject.compute_result(component))
    require(
        is_close(first, subject.compute_result(component)),
        "a second use gave another answer; many localizers share one component, so keep no state",
    )
    require(
        is_close(first, subject.compute_result(subject.create_fitted())),
        "a second fit gave another answer; draw random numbers from a `seed` setting",
    )


def _check_round_trip(subject: ComponentUnderTest) -> None:
    component = subject.create_fitted()
    subject.compute_result(component)
    types = (*DATA_TYPES, type(component))
    serializer = Serializer(get_installed_registry())
    text = json.dumps(serializer.encode(component, "self", types))
    restored = Deserializer(get_installed_registry(), copy.deepcopy(serializer.arrays)).decode(
        json.loads(text), types
    )
    require(
        is_close(subject.compute_result(component), subject.compute_result(restored)),
        "it answers differently once saved and loaded; check get_state and set_state",
    )


def _check_feature_rows(subject: ComponentUnderTest) -> None:
    component, observations = subject.create_fitted(), subject.sample.experience.observations
    features = validate_rows(subject.compute_result(component), len(observations), "transform")
    require(
        is_close(component.transform(observations[7:8]), features[7:8]),
        "one observation alone gave other features than in a batch; learn statistics in fit",
    )


def _check_state_rows(subject: ComponentUnderTest) -> None:
    features = subject.sample.features
    for dims in (None, subject.states.shape[1]):
        embedded = subject.create().embed(features.copy(), subject.transitions, dims)
        validate_embedding(embedded, len(features), dims, "embed")


def _check_label_invariance(subject: ComponentUnderTest) -> None:
    transitions, features = subject.transitions, subject.sample.features
    if transitions.action_set.continuous:
        return
    renamed = Transitions(100 - transitions.codes, transitions.starts)
    require(
        is_close(
            subject.compute_result(subject.create()),
            subject.create().embed(features, renamed, None).states,
        ),
        "renaming the actions changed the map; use transitions.codes or transitions.vectors",
    )


def _check_next_states(subject: ComponentUnderTest) -> None:
    component, states = subject.create_fitted(), subject.states[:PROBE_COUNT]
    one = subject.transitions.vectors[0]
    each = np.tile(one, (len(states), 1))
    results = [component.predict(states, one), component.predict(states, each)]
    results += [
        component.sample(states, one, create_rng()),
        component.sample(states, each, create_rng()),
    ]
    for result in results:
        shape = validate_rows(result, len(states), "predict and sample").shape
        require(shape == states.shape, f"states of shape {states.shape} became {shape}")
    require(is_close(*results[:2]), "one action for all states differs from one for each")


def _check_motion_prediction(subject: ComponentUnderTest) -> None:
    transitions = subject.transitions
    before, after = subject.states[transitions.source], subject.states[transitions.target]
    predicted = subject.create_fitted().predict(before, transitions.vectors)
    require(
        np.sum((predicted - after) ** 2) < np.sum((before - after) ** 2),
        "on its own training data it predicts no better than no motion",
    )


def _check_likelihoods(subject: ComponentUnderTest) -> None:
    states = np.vstack([subject.states[:PROBE_COUNT], subject.states[:1] + 1e3])
    values = np.asarray(subject.create_fitted().log_likelihood(subject.sample.features[0], states))
    require(values.shape == (len(states),), f"{len(states)} states gave shape {values.shape}")
    require(np.all(values < np.inf), "it gave NaN or +inf; far from the map, give a low value")


def _check_true_state_preference(subject: ComponentUnderTest) -> None:
    component, success_count = subject.create_fitted(), 0
    for row in create_rng().choice(len(subject.states), PROBE_COUNT):
        values = component.log_likelihood(subject.sample.features[row], subject.states)
        success_count += values[row] > np.median(values)
    require(
        success_count >= 0.8 * PROBE_COUNT,
        "features are no likelier at their own state; check the sign",
    )


def _check_goal_reached(subject: ComponentUnderTest) -> None:
    component, model, start = subject.create_fitted(), subject.model, subject.states[0]
    require(not len(component.plan(start, start, model)), "at the goal, return no actions")
    goal = subject.farthest_state
    vectors, state = np.asarray(component.plan(start, goal, model)), start[None]
    width = subject.transitions.action_set.width
    require(vectors.shape[1:] == (width,), f"return (n, {width}) vectors, not {vectors.shape}")
    for vector in vectors:
        state = model.predict(state, vector)
    require(np.linalg.norm(state - goal) < 1, f"the plan ends at {state[0]}, not at {goal}")


def _check_unreachable_goal(subject: ComponentUnderTest) -> None:
    try:
        subject.create_fitted().plan(subject.states[0], subject.states[0] + 1e6, subject.model)
    except NoPlanError:
        return
    raise PluginError("it returned a plan for an unreachable goal; raise subjmap.NoPlanError")


_COMMON = {
    "leaves its inputs alone": _check_inputs_unchanged,
    "is repeatable": _check_repeatability,
}
_SAVED = {**_COMMON, "survives saving": _check_round_trip}
_FIRST: dict[str, Callable[[ComponentUnderTest], object]] = {
    "has its protocol's methods": ComponentUnderTest.create
}

RULES: dict[str, dict[str, Callable[[ComponentUnderTest], object]]] = {
    "features": {
        **_FIRST,
        "gives each observation its own finite row": _check_feature_rows,
        **_SAVED,
    },
    "embedding": {
        **_FIRST,
        "gives one finite state per observation": _check_state_rows,
        **_COMMON,
        "ignores how actions are spelled": _check_label_invariance,
    },
    "action_model": {
        **_FIRST,
        "gives one next state per state": _check_next_states,
        "predicts motion": _check_motion_prediction,
        **_SAVED,
    },
    "density": {
        **_FIRST,
        "gives one log likelihood per state": _check_likelihoods,
        "prefers the true state": _check_true_state_preference,
        **_SAVED,
    },
    "planner": {
        **_FIRST,
        "ends at the goal": _check_goal_reached,
        "says when it finds no plan": _check_unreachable_goal,
        **_SAVED,
    },
}

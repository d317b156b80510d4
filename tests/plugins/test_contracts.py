"""The checks that plugin authors run, on every built-in and on components that break them."""

import numpy as np
import pytest
import subjmap_example

import subjmap
from subjmap.checks import Sample
from subjmap_envs.shapes import ROOMS
from tests.support.dynamic_worlds import create_embedded, record_world

BUILT_IN = [
    registration
    for registration in subjmap.Registry().registrations
    if "subjmap_plugins" in registration.provider
]
BEAMS = np.linspace(-np.pi, np.pi, 60, endpoint=False)


def laps():
    rng = np.random.default_rng(0)
    angles = np.cumsum(rng.normal(0.1, 0.01, 300))
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    experience = subjmap.Experience(circle, rng.integers(2, size=299))
    return Sample(experience, circle, subjmap.Embedded(circle))


def scans():
    room = ROOMS["paper"]
    positions = np.random.default_rng(0).uniform(*room.bounds, (80, 2))
    positions = positions[room.is_free(positions)]
    ranges = room.cast(positions, BEAMS)
    experience = subjmap.Experience(ranges, [0] * (len(ranges) - 1))
    return Sample(experience, ranges, subjmap.Embedded(positions))


def create_encoded_sample():
    experience = record_world("sliding", steps=400)
    features = experience.observations
    return Sample(experience, features, create_embedded(features, subjmap.StateSpace(2)))


@pytest.mark.parametrize(
    "registration", BUILT_IN, ids=lambda registration: f"{registration.kind}-{registration.name}"
)
def test_every_built_in_keeps_its_contract(registration):
    def make():
        component = registration.factory()
        if hasattr(component, "use_beams"):
            component.use_beams(BEAMS, 5.0)
        return component

    special = {"are-loop": laps, "scan-field": scans, "encoded": create_encoded_sample}.get(
        registration.name
    )
    subjmap.check_component(registration.kind, make, special and special())


class BatchCentred(subjmap_example.RandomProjection):
    def transform(self, observations):
        return super().transform(observations - observations.mean(axis=0))


class Unseeded:
    def embed(self, features, transitions, dims):
        return subjmap.Embedded(np.random.default_rng().normal(size=(len(features), 2)))


class InPlace:
    def embed(self, features, transitions, dims):
        features -= features.mean(axis=0)
        return subjmap.Embedded(features[:, :2])


class Upended(subjmap_example.NearestView):
    def log_likelihood(self, feature, states):
        return -super().log_likelihood(feature, states)


class HoldsATree(subjmap_example.NearestView):
    def fit(self, states, features):
        super().fit(states, features)
        self.kept = self.tree


class Idle(subjmap_example.BestFirst):
    def plan(self, start, goal, model):
        return self.choices_[:0]


@pytest.mark.parametrize(
    ("kind", "component", "rule"),
    [
        ("features", BatchCentred, "its own finite row"),
        ("embedding", Unseeded, "is repeatable"),
        ("embedding", InPlace, "leaves its inputs alone"),
        ("action_model", Idle, "lacks the method.* predict, sample"),
        ("density", Upended, "prefers the true state"),
        ("density", HoldsATree, "survives saving.*self.kept"),
        ("planner", Idle, "ends at the goal"),
    ],
)
def test_a_failure_names_the_broken_rule(kind, component, rule):
    with pytest.raises(subjmap.PluginError, match=rule):
        subjmap.check_component(kind, component)


class MisspelledBackground(subjmap_example.NearestView):
    def log_backgound(self, feature):
        return 0.0


class InconsistentBatch(subjmap_example.NearestView):
    def log_likelihoods(self, features, states):
        return np.zeros((len(features), len(states)))


class UnnormalizedOutcomes(subjmap_example.MeanShifts):
    def outcomes(self, states, action, rng):
        return np.vstack([states, states]), np.ones((2, len(states)))


@pytest.mark.parametrize(
    ("kind", "component", "message"),
    [
        ("density", MisspelledBackground, "log_backgound.*log_background"),
        ("density", InconsistentBatch, "log_likelihoods.*log_likelihood"),
        ("action_model", UnnormalizedOutcomes, "outcomes.*sum to 1"),
    ],
)
def test_optional_members_are_checked(kind, component, message):
    with pytest.raises(subjmap.PluginError, match=message):
        subjmap.check_component(kind, component)

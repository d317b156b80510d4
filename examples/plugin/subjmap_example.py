"""One component of each kind. Together they map an agent that slides on a grid without noise."""

import functools
import heapq
import math

import numpy as np
import scipy.linalg
from scipy.spatial import KDTree

import subjmap
from subjmap.arrays import Array
from subjmap.neighbours import nearest


class RandomProjection:
    """Features: a fixed random projection, which roughly keeps distances."""

    def __init__(self, *, size: int = 48, seed: int = 0) -> None:
        self.size, self.seed = size, seed

    def fit(self, observations: Array) -> None:
        shape = (observations[0].size, self.size)
        self.matrix_ = np.random.default_rng(self.seed).standard_normal(shape)

    def transform(self, observations: Array) -> Array:
        return observations.reshape(len(observations), -1) @ self.matrix_


class CountedSteps:
    """Embedding: count the actions taken, in the directions that cancel over every revisit."""

    requires = frozenset({"labels"})

    def embed(
        self, features: Array, transitions: subjmap.Transitions, dims: int | None
    ) -> subjmap.Embedded:
        if len(transitions.starts) > 1:
            raise subjmap.IncompatibleError("counted-steps maps one episode; use are-graph")
        change = np.linalg.norm(np.diff(features, axis=0), axis=1)
        tolerance = 1e-3 * change.max()
        blocked = change < tolerance
        counts = np.cumsum(transitions.vectors * ~blocked[:, None], axis=0)
        counts = np.vstack([np.zeros(counts.shape[1]), counts])
        distances, rows = nearest(features, features, 4)
        loops = (counts[rows] - counts[:, None])[distances < tolerance]
        shifts = scipy.linalg.eigh(loops.T @ loops)[1][:, : dims or 2]
        return subjmap.Embedded(states=counts @ shifts, blocked=blocked.astype(float))


class MeanShifts:
    """Action model: each action adds its average displacement, unless it is blocked."""

    def fit(self, embedded: subjmap.Embedded, transitions: subjmap.Transitions) -> None:
        steps = embedded.states[transitions.target] - embedded.states[transitions.source]
        lengths = np.linalg.norm(steps, axis=1)
        moved = lengths > 0.2 * lengths.mean()
        self.shifts_ = np.linalg.lstsq(transitions.vectors[moved], steps[moved])[0]
        self.noise_ = 0.05 * lengths[moved].mean()
        self.moving_ = moved.mean()

    def predict(self, states: Array, actions: Array) -> Array:
        return states + actions @ self.shifts_

    def sample(self, states: Array, actions: Array, rng: np.random.Generator) -> Array:
        moves = rng.random((len(states), 1)) < self.moving_
        return rng.normal(np.where(moves, self.predict(states, actions), states), self.noise_)


class NearestView:
    """Density: compare the view with the one recorded closest to the state."""

    def fit(self, states: Array, features: Array) -> None:
        self.states_, self.features_ = states, features
        self.spread_ = 0.1 * np.mean(np.sum(np.diff(features, axis=0) ** 2, axis=1))
        self.reach_ = 0.1 * np.mean(np.sum(np.diff(states, axis=0) ** 2, axis=1))

    @functools.cached_property  # Not saved, but built again after loading.
    def tree(self) -> KDTree:
        return KDTree(self.states_)

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        distances, rows = self.tree.query(states)
        residual = np.sum((self.features_[rows] - feature) ** 2, axis=1)
        return -residual / self.spread_ - distances**2 / self.reach_


class BestFirst:
    """Planner: always extend the path that ends closest to the goal."""

    def __init__(self, *, expansions: int = 2000) -> None:
        self.expansions = expansions

    def fit(
        self,
        embedded: subjmap.Embedded,
        transitions: subjmap.Transitions,
        model: subjmap.ActionModel,
    ) -> None:
        self.choices_ = transitions.action_set.choices
        lengths = np.linalg.norm(np.diff(embedded.states, axis=0), axis=1)
        self.step_ = float(np.quantile(lengths, 0.75))

    def plan(self, start: Array, goal: Array, model: subjmap.ActionModel) -> Array:
        frontier: list[tuple[float, list[int], Array]] = [(math.dist(start, goal), [], start)]
        seen = set()
        while frontier and len(seen) < self.expansions:
            distance, path, state = heapq.heappop(frontier)
            if distance < 0.75 * self.step_:
                return self.choices_[path]
            successors = model.predict(np.tile(state, (len(self.choices_), 1)), self.choices_)
            for choice, after in enumerate(successors):
                if (cell := tuple(np.round(2 * after / self.step_))) not in seen:
                    seen.add(cell)
                    heapq.heappush(frontier, (math.dist(after, goal), [*path, choice], after))
        raise subjmap.NoPlanError(f"no plan among the first {len(seen)} states")


@subjmap.hookimpl
def subjmap_features() -> dict[str, type]:
    return {"random-projection": RandomProjection}


@subjmap.hookimpl
def subjmap_embeddings() -> dict[str, type]:
    return {"counted-steps": CountedSteps}


@subjmap.hookimpl
def subjmap_action_models() -> dict[str, type]:
    return {"mean-shifts": MeanShifts}


@subjmap.hookimpl
def subjmap_densities() -> dict[str, type]:
    return {"nearest-view": NearestView}


@subjmap.hookimpl
def subjmap_planners() -> dict[str, type]:
    return {"best-first": BestFirst}

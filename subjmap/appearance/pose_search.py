"""Find the poses that maximize the likelihood of an observation, with any density model."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from subjmap.appearance.pose_belief import HYPOTHESIS_RADIUS_SCALES, PoseBelief
from subjmap.appearance.pose_mixture import PoseMixture
from subjmap.arrays import Array, sample_evenly
from subjmap.components.adapters import DensityAdapter
from subjmap.components.capabilities import (
    BackgroundDensity,
    ProposingDensity,
    RefiningDensity,
    supports,
)
from subjmap.geometry.poses import PoseSpace, wrap_poses
from subjmap.neighbours import nearest

INITIAL_NEIGHBOUR_COUNT = 32
PATTERN_SEARCH_COUNT = 4
# In units of PoseSpace.scale. A mode's width is unknown, so the proposal mixes several.
STRIDE_SCALES = 0.1 * 0.6 ** np.arange(9)
MODE_WIDTH_SCALES = HYPOTHESIS_RADIUS_SCALES / 3.0 ** np.arange(5)
MODE_TEMPERATURE = 4.0  # A lower mode may be wider, so the proposal oversamples it.
BACKGROUND_POSE_COUNT = 128
POSTERIOR_SAMPLE_COUNT = 768
SCORED_PARTICLE_COUNT = 16
# Cross-validation of the log likelihood that scans from inside the map attain.
FOLD_COUNT = 8
CALIBRATION_SCAN_COUNT = 128
LOWER_QUANTILE = 0.1
MARGIN_SPREADS = 2.0  # A spread is the distance from the median down to LOWER_QUANTILE.
MIN_MARGIN_NATS = 6.0  # Queries can be further from the training poses than held-out scans are.


@dataclass(frozen=True, eq=False)
class PoseSearch:
    """A fitted density, with the (N, p) poses and (N, q) features that it was fitted on."""

    density: Any
    space: PoseSpace
    poses: Array
    features: Array

    def log_likelihood(self, feature: Array, poses: Array) -> Array:
        return np.asarray(self.density.log_likelihood(feature, self.space.to_states(poses)))

    def log_likelihoods(self, features: Array, poses: Array) -> Array:
        return self._adapter.log_likelihoods(features, self.space.to_states(poses))

    def log_background(self, feature: Array) -> float:
        return self._adapter.log_background(feature)

    def find_modes(self, features: Array) -> tuple[Array, Array]:
        """Return (n, K, p) likelihood modes for n features, and their (n, K) log likelihoods."""
        if supports(self.density, ProposingDensity):
            starts = self.density.propose(features, self.space)
        else:
            starts = self.poses[nearest(features, self.features, INITIAL_NEIGHBOUR_COUNT)[1]]
        return self.refine_poses(features, starts)

    def refine_poses(self, features: Array, starts: Array) -> tuple[Array, Array]:
        """Optimize (n, K, p) ``starts`` locally; return them as ``find_modes`` does."""
        if supports(self.density, RefiningDensity):
            poses, scores = self.density.refine(features, starts, self.space)
        else:
            poses, scores = zip(
                *map(self._run_pattern_search, features, starts, strict=True), strict=True
            )
        return wrap_poses(np.asarray(poses)), np.asarray(scores)

    def build_mode_proposal(self, poses: Array, scores: Array) -> PoseMixture:
        """Return a proposal distribution that covers the modes at several widths."""
        deviations = self.space.scale * MODE_WIDTH_SCALES[:, None] / self.space.lengths
        weights = softmax(np.nan_to_num(scores) / MODE_TEMPERATURE)
        kept = weights > 1e-3
        return PoseMixture.from_product(
            poses[kept], weights[kept], deviations, np.ones(len(deviations))
        )

    def sample_global_prior(self, feature: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Sample poses near the modes, with importance weights for a uniform prior on the map."""
        poses, scores = self.find_modes(feature[None])
        deviations = HYPOTHESIS_RADIUS_SCALES * self.space.scale / self.space.lengths[None]
        global_proposal = PoseMixture.from_product(
            self._background_poses, np.ones(len(self._background_poses)), deviations, np.ones(1)
        )
        proposal = self.build_mode_proposal(poses[0], scores[0]).blend(global_proposal, 0.25)
        samples = proposal.sample(POSTERIOR_SAMPLE_COUNT, rng)
        return samples, 1 / (self._volume * len(samples) * proposal.compute_density(samples))

    def create_belief(self, poses: Array, weights: Array) -> PoseBelief:
        """Return the belief conditional on a pose inside the map."""
        return PoseBelief(poses, weights, False, self.space, self._state_tree)

    def compute_outside_log_ratio(
        self, feature: Array, belief: PoseBelief, *, refine: bool = False
    ) -> float:
        """Return the log likelihood ratio of "outside the map" to the best poses of ``belief``.

        ``refine`` optimizes those poses first, for particles too sparse to resolve a mode.
        """
        best_indices = np.argsort(-belief.weights)[:SCORED_PARTICLE_COUNT]
        best_indices = best_indices[belief.weights[best_indices] > 0]
        poses = np.vstack([belief.state, belief.particles[best_indices]])
        if refine:
            poses = np.vstack([poses, self.refine_poses(feature[None], poses[None])[0][0]])
        threshold, temperature = self._outside_calibration
        if threshold == -np.inf or supports(self.density, BackgroundDensity):
            threshold = max(threshold, self.log_background(feature))
        return (threshold - float(self.log_likelihood(feature, poses).max())) / temperature

    @cached_property
    def _outside_calibration(self) -> tuple[float, float]:
        """A log likelihood that nearly all scans inside the map exceed, and a temperature.

        The more those log likelihoods vary, the less evidence each nat of difference is.
        """
        scores = np.fromiter(self._iterate_held_out_scores(), float)
        scores = scores[np.isfinite(scores)]
        if not len(scores):
            return -np.inf, 1.0
        lower, median = np.quantile(scores, [LOWER_QUANTILE, 0.5])
        margin = float(max(MARGIN_SPREADS * (median - lower), MIN_MARGIN_NATS))
        return float(median) - margin, margin / MIN_MARGIN_NATS

    def _iterate_held_out_scores(self) -> Iterator[float]:
        """Yield the log likelihoods of training scans under densities fitted without them."""
        if len(np.unique(self.poses, axis=0)) < FOLD_COUNT:
            return
        rows = np.random.default_rng(0).permutation(len(self.poses))[:CALIBRATION_SCAN_COUNT]
        fold_count = -(-len(rows) * FOLD_COUNT // len(self.poses))
        for held_out in np.array_split(rows, fold_count):
            poses, features = (np.delete(each, held_out, 0) for each in (self.poses, self.features))
            density = copy.deepcopy(self.density)
            density.fit(self.space.to_states(poses), features)
            search = replace(self, density=density, poses=poses, features=features)
            starts = self.poses[held_out, None]
            modes = np.hstack([starts, search.refine_poses(self.features[held_out], starts)[0]])
            for feature, candidates in zip(self.features[held_out], modes, strict=True):
                yield search.log_likelihood(feature, candidates).max()

    def _run_pattern_search(self, feature: Array, starts: Array) -> tuple[Array, Array]:
        """Run a pattern search with decreasing stride from the best of ``starts``."""
        poses = starts[np.argsort(-self.log_likelihood(feature, starts))[:PATTERN_SEARCH_COUNT]]
        indices, dims = np.arange(len(poses)), poses.shape[1]
        lattice = np.array(list(product((0, -1, 1), repeat=dims))) / self.space.lengths
        for stride in self.space.scale * STRIDE_SCALES:
            trials = poses[:, None] + stride * lattice
            scores = self.log_likelihood(feature, trials.reshape(-1, dims)).reshape(len(poses), -1)
            poses = trials[indices, scores.argmax(axis=1)]
        return poses, scores.max(axis=1)

    @cached_property
    def _adapter(self) -> DensityAdapter:
        return DensityAdapter(
            self.density, self._state_tree.data, self.space.to_states(self._background_poses)
        )

    @cached_property
    def _state_tree(self) -> KDTree:
        return KDTree(self.space.to_states(self.poses))

    @cached_property
    def _background_poses(self) -> Array:
        return self.poses[
            self._state_tree.indices[sample_evenly(len(self.poses), BACKGROUND_POSE_COUNT)]
        ]

    @cached_property
    def _volume(self) -> float:
        """The area around the training poses, times a full turn if poses have headings."""
        side = self.space.scale / 2
        area = len(np.unique(self.poses[:, :2] // side, axis=0)) * side**2
        return area * (2 * np.pi if self.space.heading_radius else 1.0)

"""A sensor model for long maps: interpolated features, with noise calibrated on held-out steps."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from subjmap.arrays import Array
from subjmap.geometry.state_space import StateSpace
from subjmap.localization.particle_filter import OUTLIER_PROBABILITY
from subjmap.serialization.schema import MATRIX, VECTOR, Field, saved_as
from subjmap_plugins.densities import match_model
from subjmap_plugins.densities.configuration import ConfigurationDensity
from subjmap_plugins.densities.feature_field import (
    AnchorRaster,
    FeatureField,
    InterpolationSettings,
)
from subjmap_plugins.densities.feature_noise import FeatureNoise
from subjmap_plugins.densities.field_selection import (
    MAX_CENTROID_COUNT,
    compute_centroids,
    iterate_settings,
)
from subjmap_plugins.densities.steerable_basis import SteerableBasis
from subjmap_plugins.features.pca import PrincipalComponents

HELD_OUT_BLOCK_STEPS, HELD_OUT_PERIOD_BLOCKS, MAX_HELD_OUT_COUNT = 25, 8, 400
NEGATIVE_DEVIATION_STEPS, NEGATIVE_SAMPLE_COUNT = 0.4, 16
INVERSE_TEMPERATURES = np.geomspace(0.05, 1, 20)
INNOVATION_FRACTION = 0.6  # Of an observation's evidence, given the preceding ones.
NOISY_INVERSE_TEMPERATURE, NOISY_EXCESS_NATS = 0.25, 3.0
BLUR_QUANTILE = 0.68  # One deviation.

# A "score" is a log-likelihood ratio before it is scaled by the inverse temperature.
BACKGROUND_SCORE_NATS = 7.0  # About the log of the number of distinct observations.
LOW_SCORE_QUANTILE, MIN_CALIBRATION_COUNT = 0.1, 50
MIN_SCORE_NATS = -5.0  # Also the score off the map, which must never beat a state on it.
UNMAPPED_RANGE_RADII = (0.7, 3.0)  # Of the field's radius. Any farther is off the map.
MIN_SATURATION_NATS, SATURATION_MARGIN, SATURATION_SAMPLE_COUNT = 20.0, 2.5, 60
ALIAS_DISTANCE_STEPS = 3.0

CANDIDATE_MARGIN_NATS, MAX_CANDIDATE_COUNT = 10.0, 800
REFINED_CANDIDATE_COUNT, GAUSS_NEWTON_ITERATIONS = 32, 2
FINITE_DIFFERENCE_STEPS, TRUST_RADIUS_STEPS = 0.1, 0.7


@saved_as(
    "interpolated",
    version_1_keys={
        "step_": "step_length",
        "exact_": "is_discrete",
        "places_": "centroids",
        "place_noise_": "centroid_noise",
        "usual_whiteness_": "max_whiteness",
        "sharpness_": "inverse_temperature",
        "ample_fit_": "saturation_score",
    },
    seed=int | None,
    step_length_=float,
    is_discrete_=bool,
    mean_=VECTOR,
    basis_=MATRIX,
    field_=FeatureField,
    noise_=FeatureNoise,
    centroids_=MATRIX,
    centroid_noise_=FeatureNoise,
    max_whiteness_=float,
    inverse_temperature_=float,
    blur_=float,
    saturation_score_=float,
    background_score_=Field(float, default=BACKGROUND_SCORE_NATS),
    median_score_=Field(float | None, default=None),
    log_residuals_=Field(np.ndarray | None, 1, default=None),
    state_space_=Field(StateSpace | None, default=None),
)
class InterpolatedDensity(ConfigurationDensity):
    """Scores an observation by the likelihood ratio of a state's prediction to the map's mean.

    Attributes:
        mean_, basis_: Map features to at most 64 uncorrelated ones, their *projection*.
        step_length_: The length of a typical step.
        is_discrete_: Whether states recur exactly, as in a grid.
        field_: The projection expected at each state.
        noise_: The distribution of held-out projections around those expected.
        centroids_: States that cover the map, where the search for an observation starts.
        centroid_noise_: The same as ``noise_``, around the nearest centroid's projection.
        inverse_temperature_: Scales the score, since the features' errors are not independent.
        max_whiteness_: A whiter projection holds more sensor noise than the recorded ones.
        blur_: The deviation of held-out observations' best states from their mapped states.
        saturation_score_: A score that only the true state and its perceptual aliases reach.
        background_score_: A score below which an observation counts as a mismatch.
        median_score_: The median score of held-out rows at their own states, if known.
        log_residuals_: The typical log squared residual at each anchor; None in version 1 files.
    """

    saved_types = (AnchorRaster, SteerableBasis, InterpolationSettings, FeatureField, FeatureNoise)

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, states: Array, features: Array) -> Self:
        vars(self).pop("_centroid_projections", None)
        rng = np.random.default_rng(self.seed)
        space, states = self._resolve_state_space(states), self._select_configurations(states)
        self.step_length_, self.is_discrete_ = space.step_length, space.is_discrete
        components = PrincipalComponents(seed=self.seed).fit(features)
        self.mean_ = components.mean_
        self.basis_ = components.axes_ / (components.peak_ * components.scales_)
        projections = self._project(features)
        signal = projections.var(axis=0)

        # Whole blocks are held out: a step's neighbours in time share its errors.
        block_steps = min(HELD_OUT_BLOCK_STEPS, 1 + len(states) // 200)
        is_held_out = np.arange(len(states)) // block_steps % HELD_OUT_PERIOD_BLOCKS == 1
        rows = rng.permutation(np.flatnonzero(is_held_out))[:MAX_HELD_OUT_COUNT]
        fields = [
            FeatureField.fit(states[~is_held_out], projections[~is_held_out], settings)
            for settings in iterate_settings(states, projections, space, self.step_length_)
        ]
        noises = [
            FeatureNoise.fit(projections[rows], each.predict(states[rows])[0], signal)
            for each in fields
        ]
        best = np.argmin([np.log(noise.variances).sum() for noise in noises])
        self.field_, self.noise_ = fields[best], noises[best]
        self.centroids_ = compute_centroids(states, self.field_, self.step_length_)
        nearest_centroids = self.centroids_[KDTree(self.centroids_).query(states[rows])[1]]
        self.centroid_noise_ = FeatureNoise.fit(
            projections[rows], self.field_.predict(nearest_centroids)[0], signal
        )
        self.max_whiteness_ = float(np.quantile(self.noise_.compute_whiteness(projections), 0.995))
        self.inverse_temperature_, self.blur_ = self._calibrate(
            states[rows], projections[rows], rng
        )
        self.background_score_, self.median_score_ = self._score_revisits(
            states[rows], projections[rows]
        )
        self.field_ = FeatureField.fit(states, projections, self.field_.settings).add_raster()
        self.log_residuals_: Array | None = match_model.estimate_log_residuals(
            self.field_, states, projections
        )
        self.saturation_score_ = (
            np.inf
            if self.is_discrete_
            else self._estimate_saturation_score(states[rows], projections[rows])
        )
        return self

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        projection = self._project(feature)
        scores = self._compute_scores(projection, self._select_configurations(states))
        return self._get_inverse_temperature(projection) * (scores - self.background_score_)

    def log_background(self, feature: Array) -> float:
        """Zero is about what the best centroid scores for a foreign observation."""
        return 0.0

    def compute_match_log_odds(self, feature: Array, state: Array, *, is_tracked: bool) -> float:
        """See ``match_model``."""
        projection, states = self._project(feature), self._select_configurations(state[None])
        ratio = None
        # The recorded residuals say nothing about a sensor that has become noisier.
        if self.log_residuals_ is not None and self._compute_noise_excess(projection) < 1:
            residual = projection - self.field_.predict(states)[0][0]
            ratio = math.log(residual @ residual + match_model.MIN_RESIDUAL_ENERGY)
            ratio -= self.log_residuals_[self.field_.find_anchors(states)[0][0]]
        aliasing = 0 if self.is_discrete_ else self.saturation_score_ - MIN_SATURATION_NATS
        score = float(self._compute_scores(projection, states)[0])
        log_odds = match_model.compute_log_odds(score, ratio, aliasing, is_tracked=is_tracked)
        if log_odds > 0 or self.median_score_ is None:
            return log_odds
        return log_odds * match_model.compute_mismatch_weight(self.median_score_, aliasing)

    def log_ample(self, feature: Array) -> float:
        """A log-likelihood that only the true state and its perceptual aliases reach."""
        return self._get_inverse_temperature(self._project(feature)) * (
            self.saturation_score_ - self.background_score_
        )

    def unmapped(self, states: Array) -> Array:
        """Return the mask of the states in holes of the recording, where the field extrapolates."""
        if np.count_nonzero(self.field_.settings.scales) > 2:
            return np.zeros(len(states), dtype=bool)  # Otherwise holes are everywhere.
        states = self._select_configurations(states)
        distances = self.field_.find_anchors(states)[2] / self.field_.radius
        return (distances > UNMAPPED_RANGE_RADII[0]) & (distances < UNMAPPED_RANGE_RADII[1])

    def candidates(self, feature: Array) -> tuple[Array, float]:
        """Return the best states near the matching centroids, and the prior of each."""
        projection = self._project(feature)
        scores = self.centroid_noise_.compute_log_ratios(projection, *self._centroid_projections)
        competitor_count = int((scores > scores.max() - CANDIDATE_MARGIN_NATS).sum())
        count = min(
            max(competitor_count, REFINED_CANDIDATE_COUNT),
            MAX_CENTROID_COUNT if self.is_discrete_ else MAX_CANDIDATE_COUNT,
            len(scores),
        )
        rows = np.argpartition(-scores, count - 1)[:count]
        states = self.centroids_[rows[np.argsort(-scores[rows])]]
        for _ in range(0 if self.is_discrete_ else GAUSS_NEWTON_ITERATIONS):
            states[:REFINED_CANDIDATE_COUNT] = self._refine_states(
                states[:REFINED_CANDIDATE_COUNT], projection
            )
        return self._append_velocities(states), 1 / len(scores)

    def _get_inverse_temperature(self, projection: Array) -> float:
        """Sensor noise, unlike the map's errors, is independent, so it is discounted less."""
        excess = min(self._compute_noise_excess(projection), 1)
        return max(self.inverse_temperature_, NOISY_INVERSE_TEMPERATURE * excess)

    def _compute_noise_excess(self, projection: Array) -> float:
        """Return at most 0 for the recording's level of white noise, and over 1 for far more."""
        whiteness = float(self.noise_.compute_whiteness(projection))
        return (whiteness - self.max_whiteness_) / NOISY_EXCESS_NATS

    def _project(self, features: Array) -> Array:
        return ((features - self.mean_) @ self.basis_).astype(np.float32)

    def _compute_scores(self, projection: Array, states: Array) -> Array:
        expected, coverage = self.field_.predict(states)
        ratios = self.noise_.compute_log_ratios(
            projection, expected, self.noise_.compute_energies(expected)
        )
        return coverage * np.maximum(ratios - MIN_SCORE_NATS, 0) + MIN_SCORE_NATS

    def _calibrate(
        self, states: Array, projections: Array, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Return the inverse temperature that best rejects negative samples, and ``blur_``."""
        offsets = rng.normal(
            0,
            NEGATIVE_DEVIATION_STEPS * self.step_length_,
            (len(states), NEGATIVE_SAMPLE_COUNT, states.shape[1]),
        )
        choices = states[:, None] + offsets - offsets[:, :1]
        scores = np.array(list(map(self._compute_scores, projections, choices, strict=True)))
        true_probabilities = softmax(INVERSE_TEMPERATURES[:, None, None] * scores, axis=2)[..., 0]
        log_scores = np.log(true_probabilities + OUTLIER_PROBABILITY / NEGATIVE_SAMPLE_COUNT).mean(
            axis=1
        )
        residuals = (
            self._refine_states(self._refine_states(states, projections), projections) - states
        )
        blur = np.quantile(np.abs(residuals), BLUR_QUANTILE)
        return INNOVATION_FRACTION * float(INVERSE_TEMPERATURES[log_scores.argmax()]), float(blur)

    def _score_revisits(self, states: Array, projections: Array) -> tuple[float, float | None]:
        """Return ``background_score_`` and ``median_score_``, from held-out rows inside the map."""
        rows = np.flatnonzero(self.field_.find_anchors(states)[2] < self.field_.radius)
        if len(rows) < MIN_CALIBRATION_COUNT or self.is_discrete_:
            return BACKGROUND_SCORE_NATS, None
        scores = [self._compute_scores(projections[row], states[row, None]) for row in rows]
        low, median = np.quantile(scores, [LOW_SCORE_QUANTILE, 0.5]).tolist()
        return min(low, BACKGROUND_SCORE_NATS), median

    def _estimate_saturation_score(self, states: Array, projections: Array) -> float:
        """Return a multiple of what distant states score for observations without an alias."""
        competitors = []
        for state, projection in zip(states[:SATURATION_SAMPLE_COUNT], projections, strict=False):
            is_distant = (
                np.linalg.norm(self.centroids_ - state, axis=1)
                > ALIAS_DISTANCE_STEPS * self.step_length_
            )
            scores = np.where(
                is_distant,
                self.centroid_noise_.compute_log_ratios(projection, *self._centroid_projections),
                -np.inf,
            )
            competitor = self._refine_states(self.centroids_[np.argsort(scores)[-4:]], projection)
            competitors.append(self._compute_scores(projection, competitor).max())
        return max(SATURATION_MARGIN * float(np.quantile(competitors, 0.25)), MIN_SATURATION_NATS)

    def _refine_states(self, states: Array, projection: Array) -> Array:
        """One damped Gauss-Newton step towards the states that predict ``projection``."""
        count, dims = states.shape
        probes = (
            states[:, None] + FINITE_DIFFERENCE_STEPS * self.step_length_ * np.eye(1 + dims)[:, 1:]
        )
        expected = self.field_.predict(probes.reshape(-1, dims))[0].reshape(count, 1 + dims, -1)
        slopes = (expected[:, 1:] - expected[:, :1]) / FINITE_DIFFERENCE_STEPS
        residuals = projection - expected[:, 0]
        weighted = slopes / self.noise_.variances
        # The damping grows with the residual.
        damping = (
            (np.square(residuals) / self.noise_.variances).sum(axis=1) + 1
        ) / TRUST_RADIUS_STEPS**2
        normal = weighted @ slopes.mT + damping[:, None, None] * np.eye(dims)
        return (
            states
            + self.step_length_ * np.linalg.solve(normal, weighted @ residuals[..., None])[..., 0]
        )

    @cached_property
    def _centroid_projections(self) -> tuple[Array, Array]:
        projections = self.field_.predict(self.centroids_)[0]
        return projections, self.centroid_noise_.compute_energies(projections)

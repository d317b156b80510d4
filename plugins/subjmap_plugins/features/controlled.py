"""Features for learning an encoder: what the agent moves, without what it does not."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from subjmap import Transitions
from subjmap.arrays import Array, sample_evenly, split_blocks
from subjmap.progress import report_progress
from subjmap.serialization.schema import MATRIX, Field, saved_as
from subjmap_plugins.features.frame_layout import FrameLayout
from subjmap_plugins.features.illumination import has_varying_illumination, normalize_brightness
from subjmap_plugins.features.markers import (
    compute_suppression,
    estimate_background,
    extract_markers,
)
from subjmap_plugins.features.moments import build_moment_weights
from subjmap_plugins.features.occluders import OccluderFilter
from subjmap_plugins.features.silhouettes import SilhouetteFilter
from subjmap_plugins.features.sprites import SpriteFilter
from subjmap_plugins.features.svd import compute_leading_axes, describe_identical_observations
from subjmap_plugins.sampling import add_farthest_rows

MAX_STANDARDIZED_VALUES = 32
MAX_SAMPLE_VALUES = 40_000_000
MAX_SAMPLE_ROWS = 10_000
EVEN_ROWS = 900
OUTLYING_ROWS = 700
SKETCH_WIDTH = 32
MIN_CHANNEL_VARIANCE_FRACTION = 0.01
MIN_PIXEL_VARIANCE_FRACTION = 1e-4
MAX_SPARSE_FRACTION = 0.3
TRACKED_RUN_COUNT, TRACKED_RUN_ROWS = 6, 500


@saved_as(
    "controlled",
    components=int,
    seed=int | None,
    shape_=tuple,
    layout_=FrameLayout,
    brightness_=float | None,
    mean_=MATRIX,
    occluder_filter_=OccluderFilter | None,
    silhouette_filter_=SilhouetteFilter | None,
    weights_=MATRIX,
    background_=Field(np.ndarray | None, 1, default=None),
    sprite_filter_=Field(SpriteFilter | None, default=None),
)
class ControlledFeatures:
    """Standardized vectors, or principal components of images without their distractors.

    Only the newest frame of a stack is used. Changes of illumination, occluders, sprites that
    move by themselves and markers that move between episodes are removed if the recording shows
    them. A frame in which the agent is hidden has features of zero.

    Args:
        components: The largest number of features.
    """

    saved_types = (FrameLayout, OccluderFilter, SilhouetteFilter, SpriteFilter)

    def __init__(self, *, components: int = 128, seed: int = 0) -> None:
        if components < 1:
            raise ValueError(f"components must be at least 1, not {components}")
        self.components = components
        self.seed = seed

    def use_transitions(self, transitions: Transitions) -> None:
        self._transitions = transitions

    def fit(self, observations: Array) -> Self:
        transitions = vars(self).pop("_transitions", None)
        starts = [0] if transitions is None else transitions.starts
        for name in ("_decoding", "_background_features"):
            vars(self).pop(name, None)
        episodes = np.searchsorted(starts, np.arange(len(observations)), side="right")
        self.shape_ = observations.shape[1:]
        self.layout_ = FrameLayout.detect(observations, np.flatnonzero(np.diff(episodes) == 0))
        width = self.layout_.extract_frames(observations[:1]).size
        is_short_vector = width <= MAX_STANDARDIZED_VALUES
        row_count = (
            len(observations)
            if is_short_vector
            else min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // width)
        )
        rows = sample_evenly(len(observations), max(row_count, 256))
        frames = self._fit_preprocessing(observations, rows)
        if is_short_vector:
            self._fit_standardization(self._fit_mean(frames)[:, :, 0])
        else:
            background = estimate_background(frames) if self.layout_.is_image else None
            if background is not None and transitions is not None:
                self._fit_sprite_filter(frames, background, observations, transitions, episodes)
            self._remove_sprites(frames)
            self._fit_components(frames, episodes[rows], background)
        return self

    def transform(self, observations: Array) -> Array:
        features = np.empty((len(observations), self.weights_.shape[1]))
        # Small blocks stay in the processor's cache through the several passes.
        for block in split_blocks(len(observations), 2 * math.prod(self.shape_)):
            frames = self.layout_.extract_frames(observations[block])
            frames = self._normalize_brightness(frames)
            is_occluded = self._remove_sprites(frames)
            if self.silhouette_filter_ is None:
                frames -= self.mean_
            else:
                frames = self.silhouette_filter_.apply(frames)
                frames -= self.mean_ * frames.any(axis=1, keepdims=True)
            features[block] = self._project(self._remove_occluders(frames).reshape(len(frames), -1))
            features[block][is_occluded] = 0
            if block.start:
                report_progress("extracting features", block.stop, len(observations))
        return features

    def inverse_transform(self, features: Array) -> Array:
        """Return observations without their distractors, at the pooled resolution."""
        frames = (features @ self._decoding).reshape(-1, *self.mean_.shape) + self.mean_
        if self.silhouette_filter_ is not None:
            frames = self.silhouette_filter_.render(frames)
        return self.layout_.restore_observations(frames).reshape(-1, *self.shape_)

    def _project(self, values: Array) -> Array:
        # One frame's cost is reading the weights, so skip the values that show the background.
        if len(values) == 1 and self.background_ is not None:
            changes = values[0] - self.background_
            (indices,) = (changes != 0).nonzero()
            if len(indices) < MAX_SPARSE_FRACTION * len(changes):
                weights = self.weights_.take(indices, axis=0)
                return self._background_features + changes.take(indices) @ weights
        return values @ self.weights_

    def _fit_preprocessing(self, observations: Array, rows: Array) -> Array:
        """Return the (n, pixels, channels) frames of ``rows``."""
        frames = self.layout_.read_rows(observations, rows)
        if all(np.array_equal(frame, frames[0]) for frame in frames):
            raise ValueError(describe_identical_observations(len(observations)))
        self.brightness_: float | None = None
        self.background_: Array | None = None  # Centred and flattened, if the camera is fixed.
        self.occluder_filter_: OccluderFilter | None = None
        self.silhouette_filter_: SilhouetteFilter | None = None
        self.sprite_filter_: SpriteFilter | None = None
        if self.layout_.is_image and has_varying_illumination(frames):
            self.brightness_ = float(frames.mean())
        return self._normalize_brightness(frames)

    def _fit_sprite_filter(
        self,
        frames: Array,
        background: Array,
        observations: Array,
        transitions: Transitions,
        episodes: Array,
    ) -> None:
        empty = SpriteFilter.create_empty(frames, background.reshape(self.layout_.pooled_shape))
        if empty is None:
            return
        run_starts = np.linspace(0, len(observations) - TRACKED_RUN_ROWS, TRACKED_RUN_COUNT)
        rows = np.unique(run_starts.astype(int)[:, None] + np.arange(TRACKED_RUN_ROWS))
        rows = rows[(rows >= 0) & (rows < len(observations))]
        actions = np.zeros((len(observations), transitions.vectors.shape[1]))
        actions[transitions.source] = transitions.vectors
        segments = episodes[rows] + rows - np.arange(len(rows))
        runs = self._normalize_brightness(self.layout_.read_rows(observations, rows))
        self.sprite_filter_ = empty.learn_sprites(runs, actions[rows], segments)

    def _fit_mean(self, frames: Array) -> Array:
        """Centre ``frames`` in place, and return them."""
        even = sample_evenly(len(frames), max(EVEN_ROWS, 1_000_000 // frames[0].size))
        self.mean_ = frames[even].mean(axis=0, dtype=np.float64).astype(frames.dtype)
        frames -= self.mean_
        return frames

    def _fit_standardization(self, values: Array) -> None:
        columns = np.flatnonzero(np.ptp(values, axis=0))
        deviations = values[:, columns].std(axis=0, dtype=np.float64)
        weights = np.eye(values.shape[1])[:, columns] / (deviations * np.sqrt(len(columns)))
        self.weights_ = weights[:, : self.components]

    def _fit_components(self, frames: Array, episodes: Array, background: Array | None) -> None:
        markers = None if background is None else extract_markers(frames, episodes, background)
        if background is not None:
            self.silhouette_filter_ = SilhouetteFilter.learn(frames, background, markers)
        if self.silhouette_filter_ is not None:
            masks = self.silhouette_filter_.apply(frames)
            frames, markers = masks[masks.any(axis=(1, 2))], None
        frames = self._fit_mean(frames)
        if background is not None and self.silhouette_filter_ is None:
            self.background_ = (background - self.mean_).ravel()
        if self.layout_.is_image and background is None:
            self.occluder_filter_ = OccluderFilter.learn(
                frames.reshape(-1, *self.layout_.pooled_shape)
            )
        offsets = None if markers is None else markers.offsets[:-1]
        self._fit_projection(frames, offsets, is_camera_fixed=background is not None)

    def _fit_projection(self, frames: Array, markers: Array | None, is_camera_fixed: bool) -> None:
        rng = np.random.default_rng(self.seed)
        channel_axes = _fit_channel_axes(frames, markers)
        frames = self._remove_occluders(frames[_select_diverse_rows(frames, rng)])
        values = _mix_channels(frames, channel_axes)
        variances = np.einsum("ij,ij->j", values, values)
        columns = np.flatnonzero(variances > MIN_PIXEL_VARIANCE_FRACTION * variances.max())
        count = self.components * (1 if markers is None else 2)
        axes = compute_leading_axes(values.take(columns, axis=1), count, rng)[1]
        weights = np.zeros((len(variances), axes.shape[1]), dtype=np.float32)
        weights[columns] = axes
        sample = values @ weights
        if is_camera_fixed:
            activity = variances.reshape(*self.layout_.pooled_shape[:2], -1).sum(axis=2)
            identity = np.eye(channel_axes.shape[1], dtype=np.float32)
            moment_weights = np.kron(build_moment_weights(activity).T, identity)
            moments = values @ moment_weights
            scale = np.sqrt(sample.var(axis=0).sum() / moments.var(axis=0).sum())
            weights = np.hstack([weights, scale * moment_weights])
            sample = np.hstack([sample, scale * moments])
        mixing = np.eye(sample.shape[1])
        if markers is not None:
            marker_sample = _mix_channels(markers, channel_axes) @ weights
            mixing = compute_suppression(sample.astype(np.float64), marker_sample)
        mixing = mixing @ compute_leading_axes(sample @ mixing, self.components, rng)[1]
        mixing /= np.linalg.norm((sample @ mixing).std(axis=0))
        weights = (weights @ mixing).reshape(frames.shape[1], channel_axes.shape[1], -1)
        self.weights_ = (channel_axes @ weights).reshape(frames[0].size, -1).astype(frames.dtype)

    def _normalize_brightness(self, frames: Array) -> Array:
        if self.brightness_ is None:
            return frames
        return normalize_brightness(frames, self.brightness_)

    def _remove_sprites(self, frames: Array) -> Array:
        """Overwrite the sprites in ``frames``, and return whether one occluded the agent."""
        is_occluded = np.zeros(len(frames), dtype=bool)
        if self.sprite_filter_ is not None:
            for block in split_blocks(len(frames), 4 * math.prod(frames.shape[1:])):
                frames[block], is_occluded[block] = self.sprite_filter_.apply(frames[block])
        return is_occluded

    def _remove_occluders(self, frames: Array) -> Array:
        if self.occluder_filter_ is None:
            return frames
        images = frames.reshape(-1, *self.layout_.pooled_shape)
        return self.occluder_filter_.apply(images).reshape(frames.shape)

    @cached_property
    def _background_features(self) -> Array:
        assert self.background_ is not None
        return self.background_ @ self.weights_

    @cached_property
    def _decoding(self) -> Array:
        return np.linalg.pinv(self.weights_.astype(np.float64))


def _select_diverse_rows(frames: Array, rng: np.random.Generator) -> Array:
    """Rarely visited states would otherwise have too little variance to get a component."""
    flat = frames.reshape(len(frames), -1)
    sketch = flat @ rng.standard_normal((flat.shape[1], SKETCH_WIDTH), dtype=np.float32)
    even_rows = sample_evenly(len(frames), EVEN_ROWS)
    return add_farthest_rows(sketch / sketch.std(), even_rows, OUTLYING_ROWS)


def _fit_channel_axes(frames: Array, markers: Array | None) -> Array:
    """Return the colour axes that vary, after suppressing the markers' colour."""
    count = frames.shape[2]
    colours = frames[sample_evenly(len(frames), 300)].reshape(-1, count).astype(np.float64)
    mixing = np.eye(count)
    if markers is not None:
        mixing = compute_suppression(colours, markers.reshape(-1, count))
    variances, axes = np.linalg.eigh(mixing.T @ (colours.T @ colours) @ mixing)
    axes = axes[:, variances >= MIN_CHANNEL_VARIANCE_FRACTION * variances[-1]]
    return (mixing @ axes / (max(colours.max(), -colours.min()) or 1)).astype(np.float32)


def _mix_channels(frames: Array, channel_axes: Array) -> Array:
    colours = frames.reshape(-1, frames.shape[2])
    mixed = colours * channel_axes if frames.shape[2] == 1 else colours @ channel_axes
    return mixed.reshape(len(frames), -1).astype(np.float32, copy=False)

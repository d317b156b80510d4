"""Remove sprites: objects that move independently of the agent in front of a fixed camera."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from subjmap.arrays import Array, sample_evenly
from subjmap.serialization.schema import ARRAY, MATRIX, VECTOR, saved_as
from subjmap_plugins.features.object_tracks import Tracks, find_independent_objects
from subjmap_plugins.features.silhouettes import (
    COLOUR_BIN_COUNT,
    MIN_CONTRAST_FRACTION,
    compute_colour_bins,
    estimate_colour_edges,
    estimate_contrast,
)

TEST_FRAME_COUNT = 100
MAX_FOREGROUND_FRACTION = 0.25
MIN_SEPARATED_FRAME_FRACTION = 0.3
MAX_OBJECT_COUNT = 48
CONTACT_RADIUS_PIXELS = 2
CONTRAST_LEVEL_COUNT = 1000
MIN_MASS_QUANTILE, MIN_MASS_FRACTION = 0.01, 0.9
UNKNOWN, RETAINED, SPRITE = range(3)
PLANAR_NEIGHBOURHOOD = np.pad(np.ones((1, 3, 3), dtype=bool), [(1, 1), (0, 0), (0, 0)])


class Foreground(NamedTuple):
    """The pixels that differ from the background.

    Attributes:
        indices: The frame, row and column of each.
        colours: The colour bin of the pixel with the highest contrast in its 3 x 3 neighbourhood,
            so that an antialiased edge has the colour of its object.
        weights: Its difference from the background, as a fraction of a typical object's.
    """

    indices: tuple[Array, ...]
    colours: Array
    weights: Array


@saved_as(
    "sprite-filter",
    background=ARRAY,
    contrast=float,
    colour_edges=VECTOR,
    colours=VECTOR,
    classes=MATRIX,
    min_mass=float,
)
@dataclass(frozen=True, eq=False)
class SpriteFilter:
    """Replaces the pixels of sprites, identified by colour and region, with the background.

    Attributes:
        background: (height, width, channels) The median frame.
        contrast: The difference of a typical object from it.
        colour_edges: The boundaries between the bins of each channel.
        colours: (C,) The sorted colour bins of the sprites and of other frequent objects.
        classes: (C, pixels) UNKNOWN, RETAINED or SPRITE, for each of those colours at each pixel.
        min_mass: The total weight of the other pixels below which a sprite occludes the agent.
    """

    background: Array
    contrast: float
    colour_edges: Array
    colours: Array
    classes: Array
    min_mass: float = 0.0

    @classmethod
    def create_empty(cls, frames: Array, background: Array) -> Self | None:
        """Return a filter without sprites, or None unless ``frames`` show separate objects."""
        sample = frames[sample_evenly(len(frames), TEST_FRAME_COUNT)]
        contrast = estimate_contrast(sample, background.reshape(frames.shape[1:]))
        edges = estimate_colour_edges(sample)
        empty = cls(background, contrast, edges, np.zeros(0, int), np.zeros((0, 0), np.int8))
        masks = empty._measure_differences(sample) > MIN_CONTRAST_FRACTION * contrast
        if masks.mean() > MAX_FOREGROUND_FRACTION:
            return None
        is_separated = [ndimage.label(mask, np.ones((3, 3)))[1] > 1 for mask in masks]
        return empty if np.mean(is_separated) > MIN_SEPARATED_FRAME_FRACTION else None

    def learn_sprites(self, frames: Array, actions: Array, segments: Array) -> Self | None:
        """Return None unless the (T, pixels, channels) ``frames`` show an agent and a sprite.

        ``actions`` holds the action after each frame. Frames with equal ``segments`` values
        are consecutive.
        """
        foreground = self._find_foreground(frames)
        colours, colour_indices = np.unique(foreground.colours, return_inverse=True)
        shape = self.background.shape[:2]
        coordinates = (colour_indices, *foreground.indices[1:])
        is_occupied = np.zeros((len(colours), *shape), dtype=bool)
        is_occupied[coordinates] = True
        # An object is a connected region in which one colour occurs.
        is_occupied = ndimage.binary_dilation(is_occupied, PLANAR_NEIGHBOURHOOD)
        regions = ndimage.label(is_occupied, PLANAR_NEIGHBOURHOOD)[0]
        labels = regions[coordinates]
        masses = np.bincount(labels, foreground.weights, minlength=1)
        largest = np.argsort(-masses)[: min(MAX_OBJECT_COUNT, len(masses) - 1)]
        object_indices = np.full(len(masses), len(largest))
        object_indices[largest] = np.arange(len(largest))
        tracks = _build_tracks(
            foreground, object_indices[labels], (len(frames), *shape), len(largest)
        )
        is_sprite = find_independent_objects(tracks, actions, segments)
        if not is_sprite.any():
            return None
        classes = np.full(len(masses), UNKNOWN, dtype=np.int8)
        classes[largest[tracks.is_frequent]] = RETAINED
        classes[largest[is_sprite]] = SPRITE
        is_known = (classes[regions] != UNKNOWN).any(axis=(1, 2))
        pixel_classes = [classes[_fill_nearest(each)].ravel() for each in regions[is_known]]
        return replace(
            self,
            colours=colours[is_known],
            classes=np.array(pixel_classes),
            min_mass=_estimate_min_mass(tracks, is_sprite),
        )

    def apply(self, frames: Array) -> tuple[Array, Array]:
        """Return (N, pixels, channels) frames without sprites, and (N,) if one hid the agent."""
        indices, colours, weights = self._find_foreground(frames)
        height, width, _ = self.background.shape
        table_rows = np.searchsorted(self.colours[:-1], colours)
        classes = self.classes[table_rows, indices[1] * width + indices[2]]
        classes[self.colours[table_rows] != colours] = UNKNOWN
        # Where objects overlap, their colours blend into unknown ones.
        is_candidate = np.zeros((len(frames), height, width), dtype=bool)
        is_candidate[indices] = classes != RETAINED
        blobs = ndimage.label(is_candidate, PLANAR_NEIGHBOURHOOD)[0][indices]
        is_sprite = np.isin(blobs, blobs[classes == SPRITE])
        # A margin of one pixel covers the edges whose contrast is below the threshold.
        is_removed = np.zeros((len(frames), height + 2, width + 2), dtype=bool)
        frame_indices, rows, columns = (each[is_sprite] for each in indices)
        for row_offset, column_offset in np.ndindex(3, 3):
            is_removed[frame_indices, rows + row_offset, columns + column_offset] = True
        is_removed = is_removed[:, 1:-1, 1:-1]
        is_removed[indices] = is_sprite
        background = self.background.reshape(frames.shape[1:])
        cleaned = np.where(is_removed.reshape(len(frames), -1, 1), background, frames)
        return cleaned, np.bincount(indices[0], weights * ~is_sprite, len(frames)) < self.min_mass

    def _measure_differences(self, frames: Array) -> Array:
        """Return (N, height, width) the largest difference of a channel from the background."""
        differences = frames.reshape(-1, *self.background.shape) - self.background
        channels = np.moveaxis(np.abs(differences, out=differences), -1, 0)
        return np.ascontiguousarray(channels).max(axis=0)

    def _find_foreground(self, frames: Array) -> Foreground:
        differences = self._measure_differences(frames)
        flat_indices = np.flatnonzero(differences > MIN_CONTRAST_FRACTION * self.contrast)
        indices = np.unravel_index(flat_indices, differences.shape)
        weights = differences[indices] / self.contrast
        values = frames.reshape(-1, frames.shape[2])[flat_indices]
        bin_count = COLOUR_BIN_COUNT ** frames.shape[2]
        keys = (CONTRAST_LEVEL_COUNT * weights).astype(np.int64) * bin_count
        keys += compute_colour_bins(values, self.colour_edges)
        keys = _reduce_neighbours(np.maximum, keys, indices, differences.shape, radius=1)
        return Foreground(indices, keys % bin_count, weights)


def _reduce_neighbours(
    reduction: np.ufunc,
    values: Array,
    indices: tuple[Array, ...],
    shape: tuple[int, ...],
    radius: int,
) -> Array:
    """Reduce the sparse ``values`` over a square around each one; other pixels count as 0."""
    frame_indices, rows, columns = indices
    height, width = shape[1] + 2 * radius, shape[2] + 2 * radius
    corners = (frame_indices * height + rows) * width + columns
    dense = np.zeros(shape[0] * height * width, dtype=values.dtype)
    dense[corners + radius * width + radius] = values
    for row_offset, column_offset in np.ndindex(2 * radius + 1, 2 * radius + 1):
        values = reduction(values, dense[corners + row_offset * width + column_offset])
    return values


def _build_tracks(
    foreground: Foreground, objects: Array, shape: tuple[int, ...], object_count: int
) -> Tracks:
    """``objects`` is the object of each pixel, or ``object_count`` if it is not tracked."""
    frame_indices, rows, columns = foreground.indices
    table_shape = (object_count + 1, shape[0])
    cells = np.ravel_multi_index((objects, frame_indices), table_shape)
    moments = [
        np.bincount(cells, foreground.weights * term, np.prod(table_shape)).reshape(table_shape)
        for term in (1, rows, columns, rows**2, rows * columns, columns**2)
    ]
    neighbours = _reduce_neighbours(
        np.bitwise_or, 1 << objects, foreground.indices, shape, CONTACT_RADIUS_PIXELS
    )
    contacts = np.zeros(table_shape, dtype=np.int64)
    np.bitwise_or.at(contacts.ravel(), cells, neighbours)
    return Tracks(np.stack(moments, axis=-1)[:-1], contacts[:-1])


def _estimate_min_mass(tracks: Tracks, is_sprite: Array) -> float:
    """Return a lower bound of the other objects' mass while no sprite touches them."""
    masses = tracks.moments[~is_sprite, :, 0].sum(axis=0)
    is_touching = tracks.find_contacts(is_sprite)[~is_sprite].any(axis=0)
    if not is_touching.any() or not np.any(is_clear := ~is_touching & (masses > 0)):
        return 0.0
    return MIN_MASS_FRACTION * float(np.quantile(masses[is_clear], MIN_MASS_QUANTILE))


def _fill_nearest(labels: Array) -> Array:
    """Replace each 0 in the image ``labels`` with the nearest label."""
    indices = ndimage.distance_transform_edt(
        labels == 0, return_distances=False, return_indices=True
    )
    return labels[tuple(indices)]

"""Reduce an observation to its newest frame, as a small image with the channels last."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from subjmap.arrays import Array, sample_evenly, split_blocks
from subjmap.serialization.schema import saved_as

MAX_STACK_SIZE = 16
STACK_TEST_PAIRS = 64
MIN_STACK_OVERLAP_FRACTION = 0.9
MAX_CHANNEL_COUNT = 4
MIN_IMAGE_SIDE_PIXELS = 8
MAX_IMAGE_PIXELS = 72 * 72
MAX_BYTE_SUM_COUNT = 256


@saved_as(
    "frame-layout",
    shape=tuple,
    stack_axis=int,
    stack_size=int,
    newest_index=int,
    image_shape=tuple,
    is_channels_first=bool,
    pooling=int,
)
@dataclass(frozen=True)
class FrameLayout:
    """How to read one observation.

    Attributes:
        shape: The shape of an observation, with at least one axis.
        stack_axis: The axis along which ``stack_size`` frames are concatenated.
        stack_size: 1 if the observation is one frame.
        newest_index: The index of the newest frame in the stack.
        image_shape: A frame's (height, width, channels); (1, values, 1) if it is not an image.
        is_channels_first: Whether a frame is stored as (channels, height, width).
        pooling: The side of the square blocks of pixels that are averaged.
    """

    shape: tuple[int, ...]
    stack_axis: int
    stack_size: int
    newest_index: int
    image_shape: tuple[int, int, int]
    is_channels_first: bool
    pooling: int

    @classmethod
    def detect(cls, observations: Array, sources: Array) -> Self:
        """``sources`` are the rows whose successor is in the same episode."""
        shape = observations.shape[1:] or (1,)
        rows = sources[sample_evenly(len(sources), STACK_TEST_PAIRS)]
        axis, size, newest_index = _detect_stack(
            observations[rows].reshape(-1, *shape), observations[rows + 1].reshape(-1, *shape)
        )
        return cls.from_shape(shape, axis, size, newest_index)

    @classmethod
    def from_shape(
        cls, shape: tuple[int, ...], stack_axis: int = 0, stack_size: int = 1, newest_index: int = 0
    ) -> Self:
        """Read a frame as an image if it has two long axes and at most one short one."""
        stack = (shape, stack_axis, stack_size, newest_index)
        sides = list(shape)
        sides[stack_axis] //= stack_size
        sides = [side for side in sides if side > 1]
        is_channels_first = len(sides) == 3 and sides[0] <= MAX_CHANNEL_COUNT < sides[2]
        if is_channels_first:
            sides = sides[1:] + sides[:1]
        height, width, channels = [*sides, 1, 1, 1][:3]
        if (
            len(sides) > 3
            or channels > MAX_CHANNEL_COUNT
            or min(height, width) < MIN_IMAGE_SIDE_PIXELS
        ):
            return cls(*stack, (1, math.prod(sides), 1), False, 1)
        pooling = min(
            math.ceil(math.sqrt(height * width / MAX_IMAGE_PIXELS)), min(height, width) // 2
        )
        return cls(*stack, (height, width, channels), is_channels_first, pooling)

    @property
    def is_image(self) -> bool:
        return self.image_shape[0] > 1

    @property
    def pooled_shape(self) -> tuple[int, int, int]:
        height, width, channels = self.image_shape
        return height // self.pooling, width // self.pooling, channels

    def extract_frames(self, observations: Array) -> Array:
        """Return (N, pixels, channels) values, in a float type that holds them exactly."""
        height, width, channels = self.image_shape
        stacks = observations.reshape(-1, *self.shape)
        frames = _split_stack(stacks, self.stack_axis, self.stack_size)[self.newest_index]
        if self.is_channels_first:
            frames = frames.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
        frames = frames.reshape(-1, height, width, channels)
        dtype = np.result_type(frames.dtype, np.float32)
        if self.pooling == 1:
            return frames.reshape(-1, height * width, channels).astype(dtype)
        size = self.pooling
        height, width = height // size, width // size
        rows = frames[:, : height * size].reshape(len(frames), height, size, -1)
        # Adding bytes as 16-bit integers is several times as fast as converting them first.
        is_small = frames.dtype == np.uint8 and size <= MAX_BYTE_SUM_COUNT
        row_sums = rows.sum(axis=2, dtype=np.uint16 if is_small else dtype)
        row_sums = (
            row_sums[..., : width * size * channels].astype(dtype).reshape(-1, size * channels)
        )
        averaging = np.tile(np.eye(channels, dtype=dtype), (size, 1)) / size**2
        return (row_sums @ averaging).reshape(-1, height * width, channels)

    def read_rows(self, observations: Array, rows: Array) -> Array:
        """Return the frames of ``rows``, without copying all of them at full resolution."""
        first = self.extract_frames(observations[:1])
        frames = np.empty((len(rows), *first.shape[1:]), dtype=first.dtype)
        for block in split_blocks(len(rows), 4 * math.prod(self.shape)):
            frames[block] = self.extract_frames(observations[rows[block]])
        return frames

    def restore_observations(self, frames: Array) -> Array:
        """Undo ``extract_frames`` as far as possible: repeat the pixels, and the frame."""
        height, width, channels = self.image_shape
        frames = frames.reshape(-1, height // self.pooling, width // self.pooling, channels)
        for axis, side in ((1, height), (2, width)):
            frames = frames.take(np.arange(side) // self.pooling, axis=axis, mode="clip")
        if self.is_channels_first:
            frames = frames.transpose(0, 3, 1, 2)
        shape = list(self.shape)
        shape[self.stack_axis] //= self.stack_size
        return np.concatenate([frames.reshape(-1, *shape)] * self.stack_size, self.stack_axis + 1)


def _split_stack(stacks: Array, axis: int, size: int) -> list[Array]:
    return np.split(stacks, size, axis=axis + 1) if size > 1 else [stacks]


def _detect_stack(before: Array, after: Array) -> tuple[int, int, int]:
    """Return the axis, size and newest index of a stack, which overlaps its successor exactly."""
    is_changed = (before != after).reshape(len(before), math.prod(before.shape[1:])).any(axis=1)
    before, after = before[is_changed], after[is_changed]
    for axis, side in enumerate(before.shape[1:] if len(before) >= STACK_TEST_PAIRS // 8 else ()):
        for size in (size for size in range(2, MAX_STACK_SIZE + 1) if side % size == 0):
            old, new = _split_stack(before, axis, size), _split_stack(after, axis, size)
            for newest_index, pairs in ((size - 1, (old[1:], new[:-1])), (0, (old[:-1], new[1:]))):
                matches = (
                    (first == second).reshape(len(before), -1).all(axis=1).mean()
                    for first, second in zip(*pairs, strict=True)
                )
                if all(fraction >= MIN_STACK_OVERLAP_FRACTION for fraction in matches):
                    return axis, size, newest_index
    return 0, 1, 0

"""Turn observations into thumbnails that a page can hold."""

import base64
import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from subjmap.arrays import Array, split_blocks

MAX_SIDE_PIXELS = 100
MIN_SIDE_PIXELS = 3
LOSSLESS_PIXELS = 32 * 32
JPEG_QUALITY = 80
MAX_PLOTTED_VALUES = 400
PLOT_SIZE_PIXELS = 256
PLOT_STYLE = 'fill="none" stroke="#2f7ec7" stroke-linejoin="round" stroke-linecap="round"'


def create_thumbnails(
    get_observations: Callable[[Array], Array], rows: Array, value_count: int
) -> list[str]:
    """Data URLs of the observations at ``rows``, on one scale, read in blocks."""
    parts = [
        _downscale(get_observations(rows[block])) for block in split_blocks(len(rows), value_count)
    ]
    observations = np.concatenate(parts)
    # Outliers would leave the rest of an image grey, but a plot should show them.
    low, high = np.percentile(observations, [0, 100] if observations.ndim == 2 else [0.1, 99.9])
    if low == high:
        low, high = observations.min(), observations.max()
    levels = np.rint(255 * np.clip((observations - low) / (high - low or 1), 0, 1)).astype(np.uint8)
    return [
        _encode_line_plot(observation) if observation.ndim == 1 else _encode_image(observation)
        for observation in levels
    ]


def create_scan_thumbnails(ranges: Array, angles: Array) -> list[str]:
    """Scans from above, with the laser in the middle and facing up. NaN is no return."""
    stride = 1 + len(angles) // MAX_PLOTTED_VALUES
    ranges, angles, middle = ranges[:, ::stride], angles[::stride], PLOT_SIZE_PIXELS // 2
    lengths = middle * ranges / np.nanpercentile(ranges, 95)
    ends = middle - lengths[..., None] * np.column_stack([np.sin(angles), np.cos(angles)])
    laser = f'<path d="M{middle} {middle - 7}l5 12h-10z" fill="#d6336c"/>'
    dots = ("".join(f"M{x:.0f} {y:.0f}h0" for x, y in scan if not np.isnan(x)) for scan in ends)
    return [
        _encode_svg(f'<path d="{each}" {PLOT_STYLE} stroke-width="3"/>{laser}') for each in dots
    ]


def _downscale(observations: Array) -> Array:
    """(n, H, W, 1 or 3) thumbnails if the observations are images, and otherwise vectors."""
    if observations.ndim == 3:
        observations = observations[..., None]
    if observations.ndim == 4 and observations.shape[3] > 4 >= observations.shape[1]:
        observations = np.moveaxis(observations, 1, 3)
    if observations.ndim != 4 or min(observations.shape[1:3]) < MIN_SIDE_PIXELS:
        flat = observations.reshape(len(observations), -1)
        return flat[:, :: 1 + flat.shape[1] // MAX_PLOTTED_VALUES].astype(float)
    images = (
        observations[..., :3]
        if observations.shape[3] in (3, 4)
        else observations.mean(axis=3, keepdims=True)
    )
    for axis in (1, 2):
        edges = np.arange(
            0, observations.shape[axis], -(-max(observations.shape[1:3]) // MAX_SIDE_PIXELS)
        )
        counts = np.diff(edges, append=observations.shape[axis]).astype(np.float32)
        sums = np.add.reduceat(images, edges, axis=axis, dtype=np.float32)
        images = sums / counts.reshape(-1, *[1] * (3 - axis))
    return images


def _encode_image(levels: Array) -> str:
    image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    kind = "png" if image.width * image.height <= LOSSLESS_PIXELS else "jpeg"
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=JPEG_QUALITY)
    return encode_data_url(kind, encoded.getvalue())


def _encode_line_plot(levels: Array) -> str:
    xs = (np.arange(len(levels)) + 0.5) * PLOT_SIZE_PIXELS / len(levels)
    ys = PLOT_SIZE_PIXELS * (0.95 - 0.9 * levels / 255)
    points = " ".join(f"{x:.0f} {y:.0f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
    return _encode_svg(f'<path d="M{points}h0" {PLOT_STYLE} stroke-width="2"/>')


def _encode_svg(shapes: str) -> str:
    frame = (
        f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {PLOT_SIZE_PIXELS} {PLOT_SIZE_PIXELS}"'
    )
    return encode_data_url("svg+xml", f"<svg {frame}>{shapes}</svg>".encode())


def encode_data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"

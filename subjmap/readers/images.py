"""Decode, resize and stack images."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from subjmap.arrays import Array
from subjmap.progress import report_progress
from subjmap.readers.errors import require_extra, require_size_within_limit

IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "PPM", "WEBP", "GIF")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".webp", ".gif")
TIFF_BITS_PER_SAMPLE = 258


def read_image(source: Path | BinaryIO, image_size: int | None = None) -> Array:
    """Return upright (H, W) grey or (H, W, 3) RGB values, at their stored bit depth.

    Args:
        image_size: Reduces the image so that its longer side has at most this many pixels.
    """
    with Image.open(source, formats=IMAGE_FORMATS) as image:
        # The further frames of a JPEG are previews.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError("it holds several frames; save each frame as its own file")
        if _is_16_bit_colour(image):
            pixels = _decode_16_bit_colour(source)
        else:
            ImageOps.exif_transpose(image, in_place=True)
            is_grey = image.mode in ("L", "F") or image.mode.startswith("I")
            mode = "L" if image.mode in ("1", "LA") else "RGB"
            pixels = np.asarray(image if is_grey else image.convert(mode))
    return resize_image(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), image_size)


def compute_reduced_shape(height: int, width: int, image_size: int | None) -> tuple[int, int]:
    """Return the height and width whose longer side is at most ``image_size``."""
    scale = min(1, (image_size or np.inf) / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def resize_image(pixels: Array, image_size: int | None) -> Array:
    """Reduce an (H, W) or (H, W, C) image by averaging over areas."""
    shape = compute_reduced_shape(pixels.shape[0], pixels.shape[1], image_size)
    if shape == pixels.shape[:2]:
        return pixels
    channels = np.moveaxis(np.atleast_3d(pixels), 2, 0).astype(np.float32)
    resized = np.dstack(
        [Image.fromarray(c).resize(shape[::-1], Image.Resampling.BOX) for c in channels]
    )
    resized = resized if pixels.dtype.kind == "f" else resized.round()
    return resized.astype(pixels.dtype).reshape(*shape, *pixels.shape[2:])


def resize_images(images: Array, image_size: int) -> Array:
    if images.ndim != 3 and not (images.ndim == 4 and images.shape[3] <= 4):
        raise ValueError(f"image_size= requires images of shape (H, W, C), not {images.shape[1:]}")
    return stack_images((resize_image(image, image_size) for image in images), len(images))


def stack_images(images: Iterable[Array], count: int, names: list[str] | None = None) -> Array:
    """Copy ``count`` images into one array as they are decoded, so that none is held twice."""
    stack, index = np.empty(0), -1
    for index, image in enumerate(images):
        if index == 0:
            require_size_within_limit(count * image.nbytes)
            stack = np.empty((count, *image.shape), image.dtype)
        if (image.shape, image.dtype) != (stack.shape[1:], stack.dtype):
            first, current = (names[i] if names else f"image {i}" for i in (0, index))
            raise ValueError(
                f"{current} is {image.shape} {image.dtype} but {first} is {stack.shape[1:]} "
                f"{stack.dtype}; give all images one size and colour mode"
            )
        stack[index] = image
        report_progress("reading images", index + 1, count)
    if index + 1 != count:
        raise ValueError(f"only {index + 1} of its {count} images can be decoded")
    return stack


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort names by the numbers in them, so that 2.png precedes 10.png."""
    names = list(names)
    # 12.25 precedes 12.5 as a time. As a frame index after a dot, 10 occurs beside shorter ones.
    fractions = {digits for name in names for digits in re.findall(r"\d\.(\d+)", name)}
    is_index = len(set(map(len, fractions))) > 1 and not any(re.match(r"0\d", f) for f in fractions)
    is_index = is_index and any(re.fullmatch(r"\d+0", digits) for digits in fractions)
    number = r"(\d+)" if is_index else r"(\d+(?:\.\d+)?)"

    def make_key(name: str) -> list[str | Decimal]:
        parts = re.split(number, name.casefold())
        return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(names, key=make_key)


def _is_16_bit_colour(image: Image.Image) -> bool:
    """Pillow reduces these to 8 bits as it decodes them."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "TIFF":
        return bool(np.max(getattr(image, "tag_v2", {}).get(TIFF_BITS_PER_SAMPLE, 8)) > 8)
    arguments = [tile.args for tile in getattr(image, "tile", ())]
    if image.format == "PPM":
        return any(isinstance(args, tuple) and args[-1] > 255 for args in arguments)
    return image.format == "PNG" and any(";16" in str(args) for args in arguments)


def _decode_16_bit_colour(source: Path | BinaryIO) -> Array:
    try:
        require_extra("av", "video")
    except OSError as error:
        raise ValueError(f"it is a 16-bit colour image, and {error}") from None
    import av

    if not isinstance(source, Path):
        source.seek(0)
    with av.open(str(source.absolute()) if isinstance(source, Path) else source, "r") as container:
        frame = next(container.decode(video=0))
        is_grey = frame.format.name.startswith("ya")
        return frame.to_ndarray(format="gray16le" if is_grey else "rgb48le")

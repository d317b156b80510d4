"""Anti-aliased images of a photograph."""

import math
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from subjmap_envs.drive import Pose
from subjmap_envs.settings import Array

type ImageSource = str | PathLike[str] | Array

DEFAULT_PHOTOGRAPH = Path(__file__).with_name("chelsea.png")
TEXELS_PER_PIXEL = 2  # oversampling keeps the blur uniform between texels
BLUR_SIGMA_PIXELS = 0.4  # of the Gaussian point spread function, in observation pixels
TEXTURES_PER_OCTAVE = 4


def open_picture(path: str | PathLike[str]) -> Image.Image:
    """Read an image file, upright."""
    try:
        with Image.open(path) as picture:
            return ImageOps.exif_transpose(picture)
    except Image.DecompressionBombError as error:
        raise ValueError(f"{path} is too large; scale it down ({error})") from None


def load_photograph(image: ImageSource) -> Image.Image:
    """Load a file or array as 8-bit greyscale. Other depths are rescaled to that range."""
    if isinstance(image, str | PathLike):
        picture = open_picture(image)
        if not picture.mode.startswith(("I", "F")):
            return picture.convert("L")
        image = np.asarray(picture)
    pixels = np.atleast_3d(image)
    if np.ndim(image) not in (2, 3) or pixels.shape[2] > 4 or min(pixels.shape[:2]) < 2:
        raise ValueError(
            f"image has shape {np.shape(image)}; give a file's path, or an array shaped "
            "(height, width) or (height, width, channels)"
        )
    if pixels.dtype.kind not in "biuf" or not np.isfinite(pixels).all():
        raise ValueError(f"image must hold finite numbers; check its {pixels.dtype} values")
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype != np.uint8:
        values = pixels.astype(float)
        pixels = np.interp(values, (values.min(), values.max()), (0, 255)).round().astype(np.uint8)
    return Image.fromarray(pixels).convert("L")


class Camera:
    """A downward camera over a photograph's central square, which spans ±``half_extent``.

    Lengths are in pixels of an unzoomed observation. At heading 0 the photograph is upright, and
    forward is to the right.
    """

    def __init__(self, photograph: Image.Image, half_extent: float, view: int) -> None:
        self.photograph = ImageOps.fit(photograph, (min(photograph.size),) * 2)
        self.half_extent = half_extent
        self.view = view
        self._textures: dict[int, Image.Image] = {}

    def render_view(self, pose: Pose) -> Array:
        """Return the (view, view, 1) image at ``pose``."""
        texture = self._get_texture(round(pose.log_zoom / math.log(2) * TEXTURES_PER_OCTAVE))
        texels = texture.width / (2 * self.half_extent)
        scale = texels * math.exp(-pose.log_zoom)
        cos, sin = scale * math.cos(pose.heading), scale * math.sin(pose.heading)
        half = self.view / 2
        column = (self.half_extent + pose.x) * texels - half * (cos + sin)
        row = (self.half_extent - pose.y) * texels - half * (cos - sin)
        # Rounding removes accumulated floating-point error, so revisits give identical pixels.
        affine = [round(entry, 6) for entry in (cos, sin, column, -sin, cos, row)]
        picture = texture.transform(
            (self.view, self.view), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
        )
        return np.array(picture)[..., None]

    def compute_view_corners(self, pose: Pose) -> Array:
        """Return the four corners of the field of view."""
        angles = pose.heading + np.pi / 4 + np.arange(4) * np.pi / 2
        radius = self.view / math.sqrt(2) * math.exp(-pose.log_zoom)
        return np.array(pose[:2]) + radius * np.column_stack([np.cos(angles), np.sin(angles)])

    def _get_texture(self, level: int) -> Image.Image:
        """Return the photograph, low-pass filtered for one zoom ``level``."""
        if level not in self._textures:
            pixels = 2 * self.half_extent * 2 ** (level / TEXTURES_PER_OCTAVE)
            side = min(round(TEXELS_PER_PIXEL * pixels), self.photograph.width)
            resized = self.photograph.resize((side, side), Image.Resampling.LANCZOS)
            self._textures[level] = resized.filter(
                ImageFilter.GaussianBlur(BLUR_SIGMA_PIXELS * side / pixels)
            )
        return self._textures[level]

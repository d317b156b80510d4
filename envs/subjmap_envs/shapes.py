"""Rooms made of polygons and ovals, with exact ray casting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from subjmap_envs import settings
from subjmap_envs.rays import cast_in_blocks
from subjmap_envs.rendering import Bounds
from subjmap_envs.settings import Array

SQUARE = ((-1, -1), (1, -1), (1, 1), (-1, 1))
CONTACT_TOLERANCE = 1e-9  # covers rounding error where two edges meet
MIN_AREA = 1e-13


@dataclass(frozen=True)
class Oval:
    """An ellipse, turned anticlockwise by ``angle`` degrees."""

    centre: tuple[float, float]
    radii: tuple[float, float]
    angle: float = 0.0


class Room:
    """Obstacles inside an outer wall.

    Args:
        obstacles: Each an ``Oval``, or a polygon as a list of its (x, y) corners.
        walls: The corners of the outer wall; by default the square [-1, 1]².
    """

    def __init__(self, obstacles: Sequence[Any] = (), walls: ArrayLike = SQUARE) -> None:
        # Points and directions are complex numbers, so that multiplying by 1j is a left turn.
        self._walls = _parse_polygon(walls)
        self._polygons = [_parse_polygon(each) for each in obstacles if not isinstance(each, Oval)]
        self._ovals = _Ovals([each for each in obstacles if isinstance(each, Oval)])
        outlines = [self._walls, *self._polygons]
        self._tails = np.concatenate(outlines)
        self._heads = np.concatenate([np.roll(each, -1) for each in outlines])
        x, y = self._walls.real.tolist(), self._walls.imag.tolist()
        self.bounds = Bounds((min(x), min(y)), (max(x), max(y)))
        self._size = math.dist(*self.bounds)

    def cast(self, poses: ArrayLike, angles: ArrayLike) -> Array:
        """The (n, beams) ranges from (n, 2) or (n, 3) poses, at angles from each heading."""
        return cast_in_blocks(self.trace, poses, angles, values_per_ray=len(self._tails))

    def is_free(self, points: ArrayLike) -> Array:
        """Which of (n, 2) points lie inside the walls and clear of every obstacle."""
        complex_points = np.asarray(points, dtype=float) @ (1, 1j)
        free = _compute_winding_numbers(self._walls, complex_points) > 0.5
        for polygon in self._polygons:
            free &= _compute_winding_numbers(polygon, complex_points) < 0.5
        return free & ~self._ovals.contains(complex_points[:, None])

    def trace(self, origins: Array, directions: Array) -> Array:
        """The ranges from (n, 1) complex origins along (n, beams) complex units."""
        rays = np.stack([directions.real, directions.imag], axis=1)
        tails, heads = self._tails - origins, self._heads - origins
        areas = (tails.conj() * heads).imag
        areas += np.copysign(MIN_AREA * self._size**2, areas)  # for edges that are seen end on
        # Write a ray as a * tail + b * head: it meets the edge at 1 / (a + b) if both are positive.
        a, b = (
            _compute_dot_products(-1j * heads / areas, rays),
            _compute_dot_products(1j * tails / areas, rays),
        )
        intersects = np.minimum(a, b) >= -CONTACT_TOLERANCE / self._size
        with np.errstate(divide="ignore", invalid="ignore"):
            return 1 / np.maximum(
                ((a + b) * intersects).max(axis=1),
                self._ovals.compute_inverse_ranges(origins, rays),
            )


class _Ovals:
    """Ellipses, each the points p where (p - centre) · M (p - centre) is 1."""

    def __init__(self, ovals: list[Oval]) -> None:
        centres = [settings.check_vector("an oval's centre", each.centre, [2]) for each in ovals]
        radii = [settings.check_vector("an oval's radii", each.radii, [2]) for each in ovals]
        x_radii, y_radii = np.reshape(
            [settings.check_greater("a radius", r) for r in np.ravel(radii)], (-1, 2)
        ).T
        angles = settings.check_vector(
            "the ovals' angles", [each.angle for each in ovals], [len(ovals)]
        )
        self._centres = np.reshape(centres, (-1, 2)) @ (1, 1j)
        # M z = isotropic * z + anisotropic * conj(z)
        self._isotropic = (x_radii**-2 + y_radii**-2) / 2
        self._anisotropic = (x_radii**-2 - y_radii**-2) / 2 * np.exp(2j * np.radians(angles))
        self._crosswise = 1j / (x_radii * y_radii)

    def contains(self, complex_points: Array) -> Array:
        """Which of (n, 1) points lie in or on any oval."""
        return (
            self._evaluate_quadratic_forms(complex_points)[2].min(axis=1, initial=np.inf)
            <= 1 + CONTACT_TOLERANCE
        )

    def compute_inverse_ranges(self, origins: Array, rays: Array) -> Array:
        """The inverse range to the first oval on each ray, or 0 where there is none."""
        offsets, normals, levels = self._evaluate_quadratic_forms(origins)
        clearance = np.maximum(levels - 1, MIN_AREA)
        along = _compute_dot_products(normals / clearance, rays)
        across = _compute_dot_products(self._crosswise * offsets / np.sqrt(clearance), rays)
        roots = along + np.sqrt(
            (along**2 - across**2) / (clearance + 1)[..., None]
        )  # NaN for a miss
        return np.fmax.reduce(roots, axis=1, initial=0)

    def _evaluate_quadratic_forms(self, complex_points: Array) -> tuple[Array, Array, Array]:
        offsets = self._centres - complex_points
        mirrored = offsets.conj()
        normals = self._isotropic * offsets + self._anisotropic * mirrored
        return offsets, normals, (normals * mirrored).real


def _compute_dot_products(vectors: Array, rays: Array) -> Array:
    """The (n, k, beams) dot products of (n, k) complex vectors with (n, 2, beams) rays."""
    return vectors[..., None].view(float) @ rays


def _compute_winding_numbers(corners: Array, complex_points: Array) -> Array:
    """1 inside a polygon, 0 outside, and NaN, which is neither, on its outline."""
    rays = corners[:, None] - complex_points
    turns = np.roll(rays, -1, axis=0) * rays.conj()
    on_edge = (np.abs(turns.imag) < CONTACT_TOLERANCE) & (turns.real < CONTACT_TOLERANCE)
    return np.abs(np.where(on_edge, np.nan, np.angle(turns)).sum(axis=0)) / math.tau


def _parse_polygon(polygon: Any) -> Array:
    corners = np.array([complex(*settings.check_vector("a corner", each, [2])) for each in polygon])
    if not (corners.conj() * np.roll(corners, -1)).imag.sum():
        raise ValueError(f"the polygon {polygon!r} has no area; give 3 or more corners, in order")
    return corners


def box(left: float, bottom: float, right: float, top: float) -> list[tuple[float, float]]:
    """The corners of a rectangle."""
    return [(left, bottom), (right, bottom), (right, top), (left, top)]


ROOMS = {
    # As Vlassis and Kröse (1999) describe it: the line y = -0.6 passes an oval on the left.
    "paper": Room(
        [
            Oval((-0.52, -0.31), (0.24, 0.17)),
            box(0.33, -0.45, 0.67, -0.17),
            [(-0.63, 0.35), (-0.24, 0.43), (-0.47, 0.73)],
            Oval((0.38, 0.47), (0.12, 0.21), angle=30),
        ]
    ),
    "office": Room(
        [
            box(-0.37, -1, -0.33, -0.44),
            box(-0.76, 0.34, -0.43, 0.57),
            [(0.35, -0.66), (0.64, -0.55), (0.57, -0.33), (0.27, -0.44)],
            Oval((-0.05, 0.55), (0.09, 0.09)),
        ],
        walls=[(-1, -1), (1, -1), (1, 0.25), (0.35, 0.25), (0.35, 1), (-0.72, 1), (-1, 0.75)],
    ),
}

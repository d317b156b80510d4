"""Laser scans with their beam geometry."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from subjmap.arrays import Array, as_numeric_array, require_finite

# Lasers report "no return" as any of several values just below their largest.
SATURATION_FRACTION = 0.99


class ScanLog:
    """Planar range scans from one laser.

    Args:
        ranges: (N, B) Readings. Zero, negative, infinite and NaN ones, and those at the maximum
            range, mean that the beam had no return.
        angles: (B,) Each beam's direction, in radians counter-clockwise from straight ahead.
        poses: (N, 3) The laser's x, y and heading, in the unit of the ranges and radians; or
            (N, 2) if it always faces along x; or None if unknown.
        times: (N,) Seconds, or None.
        max_range: The laser's maximum range. By default, the largest reading.
    """

    def __init__(
        self,
        ranges: ArrayLike,
        angles: ArrayLike,
        poses: ArrayLike | None = None,
        times: ArrayLike | None = None,
        max_range: float | None = None,
    ) -> None:
        self.ranges = as_numeric_array(ranges, "ranges").astype(np.float64, copy=False)
        self.angles = as_numeric_array(angles, "angles").astype(np.float64, copy=False)
        if self.ranges.ndim != 2 or self.angles.shape != self.ranges.shape[1:]:
            raise ValueError(
                f"ranges of shape {self.ranges.shape} do not match angles of shape "
                f"{self.angles.shape}; give one row for each scan and one angle for each column"
            )
        if not np.all(np.abs(self.angles) <= 3 * np.pi):
            raise ValueError(f"angles reach {np.abs(self.angles).max():g}; give them in radians")
        self.poses = None if poses is None else validate_poses(poses, len(self))
        self.times = None if times is None else validate_times(times, len(self))
        if max_range is None or max_range == np.inf:
            max_range = self.ranges.max(where=np.isfinite(self.ranges), initial=0.0) or np.inf
        if not max_range > 0:
            raise ValueError(f"max_range must be positive, not {max_range}")
        self.max_range = float(max_range)

    @property
    def missing(self) -> Array:
        """(N, B) True where a beam had no return."""
        return ~has_return(self.ranges, self.max_range)

    def filled(self) -> Array:
        """The ranges, with the maximum range wherever a beam had no return."""
        return np.where(self.missing, self.max_range, self.ranges)

    def endpoints(self) -> Array:
        """(N, B, 2) Each beam's endpoint in the poses' frame; NaN where it had no return."""
        if self.poses is None:
            raise ValueError("endpoints requires poses, and this log has poses=None")
        return compute_beam_endpoints(
            self.poses, np.where(self.missing, np.nan, self.ranges), self.angles
        )

    def __len__(self) -> int:
        return len(self.ranges)

    def __getitem__(self, rows: Any) -> Self:
        """The scans at a slice, an array of row indices or a mask."""
        if not isinstance(rows, slice) and np.ndim(rows) != 1:
            raise ValueError(
                f"take a slice or an array of rows, not {rows!r}; one scan is log.ranges[row]"
            )
        poses, times = (
            None if array is None else array[rows] for array in (self.poses, self.times)
        )
        return type(self)(self.ranges[rows], self.angles, poses, times, self.max_range)

    def __repr__(self) -> str:
        poses = "no poses" if self.poses is None else "with poses"
        return f"ScanLog({len(self)} scans of {len(self.angles)} beams, {poses})"


def has_return(ranges: Array, max_range: float) -> Array:
    """True for the readings that measured a surface."""
    return (ranges > 0) & (ranges < SATURATION_FRACTION * max_range)


def compute_beam_endpoints(poses: Array, ranges: Array, angles: Array) -> Array:
    """(P, B, 2) The endpoints of (B,) or (P, B) ranges, measured from each of P poses."""
    headings = poses[:, 2:] if poses.shape[1] == 3 else 0.0
    # As complex numbers, a rotation is one product.
    ends = (
        poses[:, :1] + 1j * poses[:, 1:2] + np.exp(1j * headings) * (ranges * np.exp(1j * angles))
    )
    return np.stack([ends.real, ends.imag], axis=-1)


def validate_poses(poses: ArrayLike, count: int | None = None) -> Array:
    """Return (N, 2) or (N, 3) finite poses, ``count`` of them if that is given."""
    array = as_numeric_array(poses, "poses").astype(np.float64, copy=False)
    if array.ndim != 2 or array.shape[1] not in (2, 3):
        raise ValueError(f"poses have shape {array.shape}; give rows of (x, y) or (x, y, heading)")
    if count is not None and len(array) != count:
        raise ValueError(f"there are {len(array)} poses for {count} scans; give one for each")
    require_finite(array, "poses")
    return array


def validate_times(times: ArrayLike, count: int) -> Array:
    """Return ``count`` finite times."""
    array = as_numeric_array(times, "times").astype(np.float64, copy=False)
    if array.shape != (count,):
        raise ValueError(f"times have shape {array.shape}; give one for each of the {count} rows")
    require_finite(array, "times")
    return array

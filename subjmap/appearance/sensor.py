"""Check the scans that reach an appearance map, and turn them into features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from subjmap.arrays import Array, as_numeric_array, wrap_angle
from subjmap.components.extraction import extract_features
from subjmap.components.protocols import FeatureExtractor
from subjmap.data.scans import SATURATION_FRACTION, ScanLog, has_return

ANGLE_TOLERANCE_RADIANS = 1e-3


@dataclass(frozen=True, eq=False)
class Laser:
    """A laser's beam angles, and the range that stands for "no return"."""

    angles: Array
    max_range: float

    @classmethod
    def from_log(cls, log: ScanLog) -> Laser:
        longest = log.ranges.max(where=~log.missing, initial=0.0)
        if not longest:
            raise ValueError(f"no reading of {log} lies between 0 and its max_range")
        # With a nominal 80 m in a 10 m building, missing returns would dominate every feature.
        return cls(log.angles.copy(), min(log.max_range, float(longest) / SATURATION_FRACTION**2))

    def fill_missing(self, scans: Any) -> Array:
        """The (n, beams) ranges of a log or an array, with ``max_range`` for each missing one."""
        if isinstance(scans, ScanLog):
            self._require_same_beams(scans.angles)
            scans = np.where(scans.missing, np.nan, scans.ranges)
        ranges = as_numeric_array(scans, "scans").astype(np.float64, copy=False)
        return np.where(has_return(ranges, self.max_range), ranges, self.max_range)

    def has_any_return(self, scans: Any) -> Array:
        """Which scans have a return. At least one must."""
        returned = self.fill_missing(scans).min(axis=1) < self.max_range
        if len(returned) and not returned.any():
            raise ValueError(
                f"no reading lies between 0 and {self.max_range:.3g}, so the pose is "
                "unobservable; check that the ranges are in the unit that the map was fitted on"
            )
        return returned

    def _require_same_beams(self, angles: Array) -> None:
        same_count = angles.shape == self.angles.shape
        if (
            not same_count
            or np.abs(wrap_angle(angles - self.angles)).max() > ANGLE_TOLERANCE_RADIANS
        ):
            scan_geometry, map_geometry = (
                f"{len(each)} beams from {each[0]:.3f} to {each[-1]:.3f} rad"
                for each in (angles, self.angles)
            )
            raise ValueError(
                f"the scans have {scan_geometry}, and the map {map_geometry}; use the same laser"
            )


@dataclass(frozen=True, eq=False)
class Sensor:
    """Maps scans of a given ``shape`` to the selected ``columns`` of their features."""

    extractor: FeatureExtractor
    shape: tuple[int, ...]
    columns: Array
    laser: Laser | None

    def features(self, scans: Any) -> Array:
        return extract_features(self.extractor, to_observations(scans, self.laser), self.shape)[
            :, self.columns
        ]

    def extract_feature(self, scan: Any) -> Array:
        if not isinstance(scan, ScanLog):
            return self.features([scan])[0]
        if len(scan) != 1:
            raise ValueError(f"give one scan, as in log.ranges[row], not {scan}")
        return self.features(scan)[0]


def to_observations(scans: Any, laser: Laser | None) -> Array:
    """A log or an array as finite numbers, one row for each scan."""
    if laser:
        return laser.fill_missing(scans)
    observations = scans.ranges if isinstance(scans, ScanLog) else as_numeric_array(scans, "scans")
    if observations.ndim == 0:
        raise ValueError(f"scans must be an array with one row for each, not {scans!r}")
    if not np.isfinite(observations).all():
        first = np.argwhere(~np.isfinite(observations))[0]
        raise ValueError(
            f"scan {first[0]} holds {observations[tuple(first)]}; replace it, or fit the map on a "
            "ScanLog(ranges, angles, poses), which takes it as a missing return"
        )
    return observations

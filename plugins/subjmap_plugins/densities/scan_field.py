"""A likelihood field for laser scans, built from the training scans."""

from typing import Self

import numpy as np

from subjmap.arrays import Array, sample_evenly, split_blocks
from subjmap.data.scans import has_return
from subjmap.errors import IncompatibleError
from subjmap.geometry.poses import PoseSpace, states_to_poses
from subjmap.progress import report_progress
from subjmap.serialization.schema import VECTOR, saved_as
from subjmap_plugins.densities.panoramas import Panoramas
from subjmap_plugins.densities.surfaces import SurfaceResiduals, Surfaces

MAX_READINGS = 2_000_000
MAX_RANGE_MEDIANS = 12  # Longer readings are rare, imprecise, and would enlarge the grid.
INITIAL_POSE_COUNT = 192
# An endpoint's likelihood is a kernel at the nearest surface, plus a constant for its cell type.
KERNEL_WIDTH_CELLS = 1.2
FREE_SPACE_LIKELIHOOD = 0.05
UNKNOWN_SPACE_LIKELIHOOD = 0.2
# Adjacent beams have correlated errors, so a scan's weight is capped at this many.
INDEPENDENT_BEAMS = 30
# The stages of matching: poses kept, beams used, and the kernel's width at each step, in cells.
MATCHING_STAGES = (
    (INITIAL_POSE_COUNT, 45, (6, 4, 3)),
    (24, 90, (3, 2, 1.5)),
    (6, 180, (1.5, 1.2, 1.2)),
)
SCORED_BEAMS = 180
# Per beam, for a scan of which about half the endpoints match.
BACKGROUND_LOG_LIKELIHOOD = -1.0


@saved_as("scan-field", angles_=VECTOR, max_range_=float, surfaces_=Surfaces, panoramas_=Panoramas)
class ScanField:
    """Scores a laser scan by the distances from its endpoints to the mapped surfaces.

    Unlike a regression from pose to observation, it generalizes to unvisited poses and headings.
    Features are raw ranges, and states are those of a ``PoseSpace``.
    """

    requires = frozenset({"beams"})
    saved_types = (Surfaces, Panoramas)

    def use_beams(self, angles: Array, max_range: float) -> None:
        """Take the laser's geometry, before ``fit``."""
        self.angles_, self.max_range_ = angles, max_range

    def fit(self, states: Array, features: Array) -> Self:
        if not hasattr(self, "angles_"):
            raise IncompatibleError("scan-field needs use_beams(angles, max_range) before fit")
        if features.shape[1] != len(self.angles_) or features.min() < 0:
            raise IncompatibleError('scan-field reads the ranges themselves; use features="raw"')
        rows = sample_evenly(len(states), MAX_READINGS // len(self.angles_))
        poses, ranges = states_to_poses(states[rows]), features[rows]
        returned = has_return(ranges, self.max_range_)
        if not returned.any():
            raise ValueError(f"no reading lies between 0 and max_range={self.max_range_:g}")
        self.max_range_ = min(
            self.max_range_, MAX_RANGE_MEDIANS * float(np.median(ranges[returned]))
        )
        ranges = np.where(has_return(ranges, self.max_range_), ranges, np.nan)
        report_progress("mapping surfaces", 0, 2)
        self.surfaces_ = Surfaces.fit(poses, ranges, self.angles_)
        report_progress("mapping surfaces", 1, 2)
        self.panoramas_ = Panoramas.cast(self.surfaces_, states[:, :2])
        report_progress("mapping surfaces", 2, 2)
        return self

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        return self._score_poses(
            self._select_endpoints(feature, SCORED_BEAMS), states_to_poses(states)
        )

    def log_background(self, feature: Array) -> float:
        """Return the log likelihood that a scan from outside the map attains at random."""
        return BACKGROUND_LOG_LIKELIHOOD * len(self._select_endpoints(feature, INDEPENDENT_BEAMS))

    def propose(self, features: Array, space: PoseSpace) -> Array:
        """(n, K, p) The poses of the generated scans that are most like each scan."""
        has_heading = space.heading_radius is not None
        starts = [
            self.panoramas_.find_best_poses(
                ranges[valid], self.angles_[valid], INITIAL_POSE_COUNT, has_heading
            )
            for ranges, valid in zip(features, has_return(features, self.max_range_), strict=True)
        ]
        return np.array(starts)[..., : len(space.lengths)]

    def refine(self, features: Array, poses: Array, space: PoseSpace) -> tuple[Array, Array]:
        """Match each scan to the surfaces from its (K, p) poses, and keep the best few."""
        matched, scores = zip(*map(self._match_scan, features, poses, strict=True), strict=True)
        return np.array(matched), np.array(scores)

    def _match_scan(self, ranges: Array, poses: Array) -> tuple[Array, Array]:
        scores = np.zeros(len(poses))
        for kept, beams, widths in MATCHING_STAGES:
            poses = poses[np.argsort(-scores, kind="stable")[:kept]]
            endpoints = self._select_endpoints(ranges, beams)
            for width in widths:
                poses = poses + self._compute_gauss_newton_step(
                    endpoints, poses, width * self.surfaces_.cell
                )
            scores = self._score_poses(endpoints, poses)
        return poses, scores

    def _compute_gauss_newton_step(self, endpoints: Array, poses: Array, width: float) -> Array:
        """Return one robust Gauss-Newton step on the endpoints' distances to the surfaces."""
        rotated, residuals = self._transform_endpoints(endpoints, poses)
        weights = 1 / (1 + _compute_squared_distances(residuals) / width**2) ** 2
        # How each coordinate of the pose moves a reading across and along its surface.
        normal_rotations = residuals.normals.conj()
        jacobian = np.stack(
            [normal_rotations, 1j * normal_rotations, 1j * normal_rotations * rotated][
                : poses.shape[1]
            ],
            axis=1,
        )
        weighted = weights[:, None] * (
            jacobian.real + 1j * residuals.roundness[:, None] * jacobian.imag
        )
        weighted, jacobian = weighted.view(float), jacobian.view(float)
        damping = 0.1 * np.diag([1, 1, (10 * width) ** 2][: poses.shape[1]])
        gradient = weighted @ residuals.offsets.view(float)[..., None]
        return -np.linalg.solve(weighted @ jacobian.mT + damping, gradient)[..., 0]

    def _score_poses(self, endpoints: Array, poses: Array) -> Array:
        scores = np.empty(len(poses))
        width = KERNEL_WIDTH_CELLS * self.surfaces_.cell
        for block in split_blocks(len(poses), 256 * len(endpoints)):
            _, residuals = self._transform_endpoints(endpoints, poses[block])
            kernel_values = 1 / (1 + _compute_squared_distances(residuals) / (4 * width**2)) ** 2
            outlier_likelihoods = np.where(
                residuals.in_free_space, FREE_SPACE_LIKELIHOOD, UNKNOWN_SPACE_LIKELIHOOD
            )
            scores[block] = np.log(
                outlier_likelihoods + (1 - outlier_likelihoods) * kernel_values
            ).sum(axis=1)
        return scores * INDEPENDENT_BEAMS / max(len(endpoints), INDEPENDENT_BEAMS)

    def _select_endpoints(self, ranges: Array, count: int) -> Array:
        """At most ``count`` returns, as complex points in the laser's frame."""
        beams = np.flatnonzero(has_return(ranges, self.max_range_))
        beams = beams[sample_evenly(len(beams), count)]
        return ranges[beams] * np.exp(1j * self.angles_[beams])

    def _transform_endpoints(
        self, endpoints: Array, poses: Array
    ) -> tuple[Array, SurfaceResiduals]:
        """Return the (P, beams) endpoints rotated to each pose's heading, and their residuals."""
        rotated = np.exp(1j * poses[:, 2:].sum(axis=1, keepdims=True)) * endpoints
        return rotated, self.surfaces_.compute_residuals(
            poses[:, :1] + 1j * poses[:, 1:2] + rotated
        )


def _compute_squared_distances(residuals: SurfaceResiduals) -> Array:
    # An offset along a straight wall has a small cost, since the wall may have ended.
    return residuals.offsets.real**2 + (0.1 + 0.9 * residuals.roundness) * residuals.offsets.imag**2

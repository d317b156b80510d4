"""Track a robot through an appearance map with its odometry."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit

from subjmap.appearance.pose_belief import HYPOTHESIS_RADIUS_SCALES, PoseBelief
from subjmap.appearance.pose_mixture import PoseMixture
from subjmap.appearance.pose_search import PoseSearch
from subjmap.appearance.sensor import Sensor
from subjmap.arrays import Array, as_numeric_array
from subjmap.geometry.poses import compose_poses
from subjmap.localization.particle_filter import ParticleFilter

INITIAL_POSE_COUNT = 48
SAMPLE_COUNT = 256
MIN_MOTION_SCALES = 0.1  # The odometry noise of a stationary robot is that of this motion.
# A heavy-tailed mixture: wheel slip occasionally multiplies the nominal noise.
NOISE_MULTIPLIERS = np.array([1.0, 3.0])
NOISE_PROBABILITIES = np.array([0.8, 0.2])
# A two-state Markov chain over inside and outside the map.
BOUNDARY_CROSSING_PROBABILITY = 0.02
INITIAL_OUTSIDE_PROBABILITY = 0.5
MAX_SCAN_EVIDENCE_NATS = 3.5  # One occluded scan lowers the confidence, but does not set ``lost``.
MAX_CONTINUOUS_JUMP_SCALES = 2 * HYPOTHESIS_RADIUS_SCALES


class PoseLocalizer:
    """Monte Carlo localization from odometry and scans, from an unknown start.

    The scan likelihood is far narrower than the motion model, so particles are sampled around its
    modes near the predicted poses, and importance-weighted by the motion model.

    Args:
        odometry_noise: The standard deviation of the odometry error, as a fraction of the motion.
    """

    def __init__(
        self, sensor: Sensor, search: PoseSearch, *, odometry_noise: float, seed: int | None
    ) -> None:
        if not 0 < odometry_noise < np.inf:
            raise ValueError(f"odometry_noise must be a positive fraction, not {odometry_noise}")
        self._search = search
        self._sensor = sensor
        self._odometry_noise = odometry_noise
        self._rng = np.random.default_rng(seed)
        self._filter: ParticleFilter | None = None
        self._belief: PoseBelief | None = None

    def reset(self, scan: Any) -> PoseBelief:
        """Discard the belief, and localize globally from one scan."""
        feature, space = self._sensor.extract_feature(scan), self._search.space
        self._filter = ParticleFilter(
            HYPOTHESIS_RADIUS_SCALES * space.scale / space.lengths, self._rng
        )
        return self._observe(self._filter, feature, move=None)

    def step(self, odometry: Any, scan: Any) -> PoseBelief:
        """Take in the (ahead, left, turn) since the last scan, and the next scan.

        The first step has no last scan, so it ignores ``odometry`` and searches the whole map.
        """
        if self._filter is None:
            return self.reset(scan)
        move, feature = self._validate_odometry(odometry), self._sensor.extract_feature(scan)
        prior = self._predict_poses(self._filter, move)
        starts = prior.sample(INITIAL_POSE_COUNT, self._rng)
        modes, scores = self._search.refine_poses(feature[None], starts[None])
        proposal = self._search.build_mode_proposal(modes[0], scores[0]).blend(prior, 0.25)
        samples = proposal.sample(SAMPLE_COUNT, self._rng)
        weights = prior.compute_density(samples) / proposal.compute_density(samples)
        self._filter.particles, self._filter.weights = samples, weights / weights.sum()
        return self._observe(self._filter, feature, move)

    def _predict_poses(self, particles: ParticleFilter, move: Array) -> PoseMixture:
        """Return the motion model's distribution over the poses after ``move``."""
        scale, dims = self._search.space.scale, particles.particles.shape[1]
        # Translation adds heading noise, and rotation adds position noise.
        translation, rotation = np.hypot(*move[:2]) / scale, np.abs(move[2:]).sum()
        shift = scale * (translation + rotation / 2 + MIN_MOTION_SCALES)
        deviations = self._odometry_noise * np.array(
            [shift, shift, translation + rotation + MIN_MOTION_SCALES]
        )
        deviations = NOISE_MULTIPLIERS[:, None] * deviations[:dims]
        moved = compose_poses(particles.particles, move)
        return PoseMixture.from_product(moved, particles.weights, deviations, NOISE_PROBABILITIES)

    def _observe(self, particles: ParticleFilter, feature: Array, move: Array | None) -> PoseBelief:
        search = self._search
        background = search.log_background(feature)
        particles.weight(
            lambda poses: search.log_likelihood(feature, poses) - background,
            partial(search.sample_global_prior, feature, self._rng),
        )
        belief = search.create_belief(particles.particles, particles.weights)
        probability = self._update_outside_probability(feature, belief, move)
        self._belief = belief.add_outside_hypothesis(probability, lost=particles.lost)
        particles.resample()
        return self._belief

    def _update_outside_probability(
        self, feature: Array, belief: PoseBelief, move: Array | None
    ) -> float:
        log_ratio = self._search.compute_outside_log_ratio(feature, belief)
        if move is None or self._belief is None:
            return float(expit(logit(INITIAL_OUTSIDE_PROBABILITY) + log_ratio))
        previous, space = self._belief.outside_probability, self._search.space
        prior = previous + BOUNDARY_CROSSING_PROBABILITY * (1 - 2 * previous)
        predicted = compose_poses(self._belief.state[None], move)[0]
        jump = np.linalg.norm(space.to_states(belief.state) - space.to_states(predicted))
        if jump > MAX_CONTINUOUS_JUMP_SCALES * space.scale:
            # Earlier scans supported another pose, and are no evidence for this one.
            prior = max(prior, INITIAL_OUTSIDE_PROBABILITY)
        evidence = np.clip(log_ratio, -MAX_SCAN_EVIDENCE_NATS, MAX_SCAN_EVIDENCE_NATS)
        return float(expit(logit(prior) + evidence))

    def _validate_odometry(self, odometry: Any) -> Array:
        move = as_numeric_array(odometry, "odometry values").astype(np.float64)
        has_heading = self._search.space.heading_radius is not None
        if move.shape not in ((3,), (3,) if has_heading else (2,)) or not np.isfinite(move).all():
            raise ValueError(
                "odometry must be the finite (ahead, left, turn) since the last scan, "
                f"not {np.array2string(move, threshold=8)}"
            )
        if not has_heading and move[2:].any():
            raise ValueError(
                f"the odometry turns by {move[2]:g}, but the map's poses have no heading; "
                "fit it on (x, y, heading)"
            )
        return move

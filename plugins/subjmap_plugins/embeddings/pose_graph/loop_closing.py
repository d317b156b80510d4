"""Add loop closures in order of increasing relative pose variance, with gating."""

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap.progress import report_progress
from subjmap_plugins.embeddings.pose_graph.consistency import score_consistency
from subjmap_plugins.embeddings.pose_graph.least_squares import Equations, build_difference_matrix
from subjmap_plugins.embeddings.pose_graph.merging import Components
from subjmap_plugins.embeddings.pose_graph.revisits import Revisits
from subjmap_plugins.embeddings.pose_graph.submaps import Submaps
from subjmap_plugins.embeddings.pose_graph.trajectory import HEADING, Trajectory

MAX_VARIANCES_STEPS = (64, 192, 576, 1728, np.inf)
"""The largest relative variance that each round admits, in steps of dead reckoning."""
RELAXATIONS = (1.15, 1.3, 1.5)
"""The factors on the match threshold in the final rounds."""
MIN_INFORMATIVE_VARIANCE_STEPS = 64.0
MIN_INFORMATIVE_FRACTION = 0.01
MIN_NEW_FRACTION = 0.5
"""Without turns, a round is skipped unless its new pairs, or its informative ones, are many."""
REFERENCE_VARIANCE_STEPS = 30.0
UNCERTAIN_MOVE_VARIANCE_STEPS = 100.0
"""The variance of a possibly blocked move, per unit of its Bernoulli variance."""
SATURATION_VARIANCE_STEPS = 3000.0
MIN_PRIOR = 0.1
NEGLIGIBLE_PROBABILITY = 1e-4
ANCHOR_VARIANCE = 0.2
TASK = "closing loops"
GATE_DEVIATIONS = (2.0, 1.0)
"""The widths of a round's successive gates, in standard deviations of the drift."""
MAX_LEVER_ARM_STEPS = 50.0
MAX_HEADING_VARIANCE = 0.5
"""Above this variance, the number of revolutions between two headings is ambiguous."""
MAX_SOLVER_ITERATIONS = 20
MIN_OWN_SCORE = 0.15
"""The consistency of the separate episodes, below which they are not merged."""


def close_loops(
    trajectory: Trajectory,
    revisits: Revisits,
    step_changes: Array,
    rng: np.random.Generator,
    min_gate_weight: float = 0.0,
) -> tuple[Array, Components]:
    """Optimize ``trajectory`` in place, and return the (m, 2) inlier pairs and the components.

    A match is gated by the drift expected between its rows, which rejects perceptual aliasing. The
    larger that drift, the smaller its match distance must be. Many low-weight matches can still
    dominate, so gate weights below ``min_gate_weight`` are set to zero. Matches between episodes
    are admitted only after their components have been merged.
    """
    components = Components(trajectory, revisits, step_changes)
    closer = _LoopCloser(trajectory, revisits, components, rng, min_gate_weight)
    for index, max_variance in enumerate(MAX_VARIANCES_STEPS):
        report_progress(TASK, index, len(MAX_VARIANCES_STEPS) + 1)
        closer.run_round(max_variance)
    if len(trajectory.segments.starts) > 1:
        # Merging takes most of the time, and cannot repair episodes that contradict themselves.
        if score_consistency(trajectory, components.labels, revisits, step_changes) < MIN_OWN_SCORE:
            return closer.pairs[closer.is_inlier], components
        closer.merge_components()
        closer.is_inlier = components.detach_unconfirmed_episodes(closer.is_inlier)
        closer.merge_components()
    for relaxation in RELAXATIONS[:-1]:
        closer.run_round(np.inf, relaxation)
    closer.run_round(np.inf, RELAXATIONS[-1], min_informative_fraction=0)
    report_progress(TASK, 1, 1)
    return closer.pairs[closer.is_inlier], components


class _LoopCloser:
    """The inlier set and the relative pose variances, between rounds of gated optimization."""

    def __init__(
        self,
        trajectory: Trajectory,
        revisits: Revisits,
        components: Components,
        rng: np.random.Generator,
        min_gate_weight: float,
    ) -> None:
        transitions, moved = trajectory.transitions, trajectory.moved
        self.trajectory, self.components, self.pairs = trajectory, components, revisits.pairs
        self.rng, self.min_gate_weight = rng, min_gate_weight
        steps = np.ones(transitions.rows)
        steps[transitions.target] += UNCERTAIN_MOVE_VARIANCE_STEPS * moved * (1 - moved)
        cumulative_variance = np.cumsum(steps)
        self.submaps = Submaps(trajectory.segments, cumulative_variance)
        self.distance_ratios = revisits.match_distances / revisits.reliable_distance
        self.match_variances = 0.02 + 0.04 * self.distance_ratios**2
        is_within_episode = np.diff(trajectory.segments.episode[self.pairs])[:, 0] == 0
        lags = np.diff(cumulative_variance[self.pairs])[:, 0]
        self.relative_variances = self.lags = np.where(is_within_episode, lags, np.inf)
        self.is_inlier, self.was_admitted = np.zeros((2, len(self.pairs)), dtype=bool)

    def get_links(self) -> Array:
        return np.vstack([self.pairs[self.is_inlier], self.components.anchors])

    def merge_components(self) -> None:
        while self.components.merge():
            report_progress(TASK, len(MAX_VARIANCES_STEPS), len(MAX_VARIANCES_STEPS) + 1)
            self.update_variances()
            self.run_round(MAX_VARIANCES_STEPS[2])
        self.run_round(np.inf)

    def update_variances(self) -> None:
        variances = self.submaps.estimate_relative_variance(self.pairs, self.get_links(), self.rng)
        self.relative_variances = np.minimum(variances, self.lags)

    def run_round(
        self,
        max_variance: float,
        relaxation: float = 1.0,
        min_informative_fraction: float = MIN_INFORMATIVE_FRACTION,
    ) -> None:
        """Admit the pairs up to ``max_variance``, optimize under their gates, and reclassify."""
        trajectory, anchors = self.trajectory, self.components.anchors
        variances = np.minimum(self.relative_variances, SATURATION_VARIANCE_STEPS)
        odds = (self.distance_ratios / relaxation) ** 16 * (
            variances / REFERENCE_VARIANCE_STEPS
        ) ** 2
        priors = np.where(np.isfinite(self.relative_variances), 1 / (1 + odds), 0)
        admitted = np.flatnonzero((variances <= max_variance) & (priors > MIN_PRIOR))
        new = admitted[~self.was_admitted[admitted]]
        informative_count = np.sum(variances[new] > MIN_INFORMATIVE_VARIANCE_STEPS)
        is_informative = informative_count > min_informative_fraction * self.is_inlier.sum()
        # With turns, a few closures can correct the heading of many rows. Without that correction,
        # the next round's gates accept the rotated matches of a symmetric room.
        min_new_fraction = MIN_NEW_FRACTION if trajectory.motions.turns is None else 0
        if not is_informative and len(new) <= min_new_fraction * len(admitted):
            return
        self.was_admitted[admitted] = True
        pairs, priors = self.pairs[admitted], priors[admitted]
        tolerances = 0.5 + 4 * self.match_variances[admitted, None]
        drift = _compute_drift_variances(trajectory, variances[admitted])
        is_heading_unknown = drift[:, HEADING] > MAX_HEADING_VARIANCE
        if is_heading_unknown.any():
            self._synchronise_headings(pairs[is_heading_unknown], priors[is_heading_unknown])
            drift[is_heading_unknown, HEADING] = MAX_HEADING_VARIANCE / 8
        for gate in GATE_DEVIATIONS:
            widths = gate**2 * drift * trajectory.lengths**2 + tolerances
            gate_weights = _compute_gate_weights(trajectory, pairs, widths)
            gate_weights[gate_weights < self.min_gate_weight / relaxation**10] = 0
            self._apply_closures(admitted, priors * gate_weights)
        self.is_inlier[:] = False
        self.is_inlier[admitted] = (
            priors * _compute_gate_weights(trajectory, pairs, tolerances) > 0.2
        )
        if self.is_inlier.any() or len(anchors):
            trajectory.refine_motions()
        self.update_variances()

    def _synchronise_headings(self, pairs: Array, priors: Array) -> None:
        """Reinitialize the headings, which removes any revolution that an earlier round added."""
        trajectory, inliers = self.trajectory, self.get_links()
        trajectory.dead_reckon(HEADING)
        pairs, priors = np.vstack([pairs, inliers]), np.append(priors, np.ones(len(inliers)))
        angles = self._compute_residuals(pairs)[:, HEADING]
        trajectory.poses[:, HEADING] += self.submaps.synchronise_headings(pairs, angles, priors)
        self._apply_closures(np.flatnonzero(self.is_inlier), np.ones(self.is_inlier.sum()))

    def _compute_residuals(self, pairs: Array) -> Array:
        """Return the pose residuals of ``pairs``, which end with the anchors."""
        residuals, turns = self.trajectory.compute_offsets(*pairs.T), self.components.anchor_turns
        headings = residuals[len(pairs) - len(turns) :, HEADING]
        headings[:] = wrap_angle(headings - turns)
        return residuals

    def _apply_closures(self, indices: Array, probabilities: Array) -> None:
        """Optimize under the pairs with these ``indices``, and the anchors."""
        trajectory, anchors = self.trajectory, self.components.anchors
        row_count, is_used = trajectory.transitions.rows, probabilities > NEGLIGIBLE_PROBABILITY
        indices, probabilities = indices[is_used], probabilities[is_used]
        pairs = self.pairs[indices]
        # The matches of one row have correlated errors, so their total weight is about one.
        totals = np.bincount(pairs.ravel(), np.repeat(probabilities, 2), row_count)[pairs]
        weights = 2 * probabilities / self.match_variances[indices]
        weights /= np.sqrt(np.maximum(totals[:, 0] * totals[:, 1], 1))
        pairs = np.vstack([pairs, anchors])
        constraints = Equations(
            build_difference_matrix(pairs, row_count),
            -self._compute_residuals(pairs),
            np.append(weights, np.full(len(anchors), 1 / ANCHOR_VARIANCE)),
        )
        trajectory.optimize_blocks(constraints, MAX_SOLVER_ITERATIONS)


def _compute_drift_variances(trajectory: Trajectory, relative_variance: Array) -> Array:
    """Return the (m, d + 2) variances of dead reckoning over ``relative_variance`` steps."""
    rates = trajectory.compute_variances(trajectory.compute_moves())[~trajectory.is_cut].mean(
        axis=0
    )
    drift = relative_variance[:, None] * rates
    lever_variance = rates[HEADING] * np.minimum(relative_variance / 2, MAX_LEVER_ARM_STEPS)
    drift[:, trajectory.position] = (relative_variance * (2 * rates[0] + lever_variance))[:, None]
    return drift


def _compute_gate_weights(trajectory: Trajectory, pairs: Array, widths: Array) -> Array:
    """Return weights near 1 for pairs within the squared ``widths``.

    The kernel is Gaussian: under aliasing, false matches outnumber true ones and are consistent.
    """
    errors = (trajectory.compute_offsets(*pairs.T) * trajectory.lengths) ** 2 / widths
    return np.exp(-1.2 * errors.sum(axis=1))

"""Decide without ground truth whether a map is right; see docs/methods/validation.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded, Quality, resolve_state_space
from subjmap.components.pipeline import Pipeline
from subjmap.data.experience import Experience
from subjmap.errors import DisconnectedError
from subjmap.evaluation.causes import MORE_DATA, describe_overlap_cause
from subjmap.evaluation.consistency import Consistency
from subjmap.evaluation.forecast import compute_forecast_errors, track_segments
from subjmap.evaluation.metrics import align
from subjmap.geometry.state_space import StateSpace
from subjmap.neighbours import nearest

MIN_ROW_COUNT = 60
HELD_OUT_FRACTION = 0.25
SEGMENT_COUNT, REPEATED_SEGMENT_COUNT = 16, 64
MAX_DISCONNECTED_FRACTION = 0.05
# A map is wrong if its error exceeds both 1 step and a tenth of its RMS radius (R² below 0.99).
TOLERANCE_STEPS, TOLERANCE_RADIUS_FRACTION = 1.0, 0.1
MAX_ERROR_TOLERANCES = 0.65
# A refit repeats part of a trajectory's errors, but an encoder's are largely new in each fit.
MAX_ENCODER_ERROR_TOLERANCES = 0.9
MAX_OWN_ESTIMATE_TOLERANCES = 0.9
CLEAR_ERROR_TOLERANCES = 0.35  # Below this, a second fold is not worth its time.
CLEAR_AGREEMENT_FRACTION, CLEAR_COVERAGE_FRACTION = 0.95, 0.6
MIN_AGREEMENT_FRACTION, AGREEMENT_TOLERANCES = 0.6, 1.5
MIN_FORECAST_BLOCK_COUNT = 3
MIN_LOCALIZED_FRACTION = 0.25  # Of the held-out observations in the mapped area.
MIN_T_STATISTIC = 2.5
MAX_OVERLAP_FRACTION = 0.25
MAX_LOOKUP_OVERLAP_FRACTION = 0.1  # A lookup table of discrete observations has no noise to excuse.
MAX_DISCONTINUITY_FRACTION = 0.002
MAX_CONTROLLER_RESIDUAL_FRACTION = 0.9

type Refit = Callable[[Array], tuple[Pipeline, Array]]
"""Fits the same stages to some rows; returns the pipeline and the features of all rows."""


class Failure(NamedTuple):
    """A failed test: its name, and the cause and remedy in words."""

    test: str
    reason: str


class Validation(NamedTuple):
    quality: Quality
    failure: Failure | None
    statistics: dict[str, float]


@dataclass
class _Evidence:
    """What the refits showed, pooled over the folds. Distances are in steps."""

    shape_errors: list[float] = field(default_factory=list)
    tracking_errors: list[float] = field(default_factory=list)
    forecast_errors: list[Array] = field(default_factory=list)
    tracked_count: int = 0
    revisit_count: int = 0
    refit_failure: str = ""

    @property
    def shape_error(self) -> float:
        return math.sqrt(np.square(self.shape_errors).sum() / max(len(self.shape_errors), 1))

    def merge(self, other: _Evidence) -> _Evidence:
        return _Evidence(**{name: value + vars(other)[name] for name, value in vars(self).items()})

    def compute_t_statistics(self) -> tuple[float, float]:
        """Return the forecast's paired t statistics against persistence and shuffled actions."""
        if len(self.forecast_errors) < MIN_FORECAST_BLOCK_COUNT:
            return 0.0, 0.0
        errors = np.array(self.forecast_errors)
        gains = errors[:, 1:] - errors[:, :1]
        standard_errors = gains.std(axis=0, ddof=1) / math.sqrt(len(gains))
        persistence, shuffled = gains.mean(axis=0) / np.maximum(standard_errors, 1e-12)
        return float(persistence), float(shuffled)


def compute_tolerance(states: Array, space: StateSpace) -> float:
    """Return the RMS error, in steps, above which a map with these states is wrong."""
    radius = math.sqrt(states[:, space.configuration_columns].var(axis=0).sum()) / space.step_length
    return max(TOLERANCE_STEPS, TOLERANCE_RADIUS_FRACTION * radius)


class MapValidator:
    """Tests one embedding of ``experience``, whose stages ``refit`` fits again to fewer rows."""

    def __init__(
        self, embedded: Embedded, features: Array, experience: Experience, refit: Refit
    ) -> None:
        self._embedded, self._experience, self._refit = embedded, experience, refit
        self._transitions = experience.transitions
        self._space = resolve_state_space(embedded, self._transitions)
        columns = self._space.configuration_columns
        self._configurations = embedded.states[:, columns] / self._space.step_length
        self._tolerance = compute_tolerance(embedded.states, self._space)
        self._is_route = len(experience) >= MIN_ROW_COUNT and self._is_controlled_loop()
        self._consistency = Consistency(
            embedded, features, self._transitions, self._tolerance, self._is_route
        )
        self._evidence = _Evidence()
        self._folds: list[tuple[Pipeline, Array, Array, slice]] = []

    def validate(self) -> Validation:
        row_count = len(self._experience)
        if row_count < MIN_ROW_COUNT:
            reason = f"{row_count} observations are too few to hold any out; {MORE_DATA}"
            return Validation(Quality(None, reason), Failure("data", reason), {})
        if failure := self._test_structure():
            return self._conclude(0.0, failure)
        held_out_count = int(HELD_OUT_FRACTION * row_count)
        split = row_count - held_out_count
        self._add_fold(slice(0, split), slice(split, row_count))
        if not self._is_conclusive():
            first, self._evidence = self._evidence, _Evidence()
            self._add_fold(slice(held_out_count, row_count), slice(0, held_out_count))
            # One refit may itself be wrong, so a conclusive fold stands alone.
            if not self._is_conclusive():
                self._evidence.refit_failure = self._evidence.refit_failure or first.refit_failure
                first.refit_failure = ""
                self._evidence = first.merge(self._evidence)
        failure = self._test_held_out()
        is_sampled = 2 * self._evidence.tracked_count < len(self._folds) * held_out_count
        if failure and failure.test in ("forecast", "tracking") and is_sampled:
            # Errors within a segment are correlated, so a few segments can fail by chance.
            self._evidence = _Evidence()
            for fold in self._folds:
                self._score_fold(*fold, REPEATED_SEGMENT_COUNT)
            failure = self._test_held_out()
        if failure and failure.test == "data":
            return self._conclude(None, failure)
        if failure and failure.test == "forecast":
            return self._conclude(0.0, failure)
        score = self._agreement * (1 - self._consistency.overlap_fraction)
        return self._conclude(score / max(1, self._error_ratio**2), failure)

    @property
    def _error_ratio(self) -> float:
        """The largest ratio of an error estimate to its limit."""
        has_encoder = self._embedded.encoder is not None
        refit_limit = MAX_ENCODER_ERROR_TOLERANCES if has_encoder else MAX_ERROR_TOLERANCES
        ratios = (
            self._evidence.shape_error / refit_limit,
            self._consistency.duplicate_error / MAX_ERROR_TOLERANCES,
            (self._embedded.error_estimate or 0.0) / MAX_OWN_ESTIMATE_TOLERANCES,
        )
        return max(ratios) / self._tolerance

    @property
    def _error(self) -> float:
        """The largest of the independent estimates of the RMS error, in steps."""
        own = self._embedded.error_estimate or 0.0
        return max(1e-9, own, self._consistency.duplicate_error, self._evidence.shape_error)

    @property
    def _agreement(self) -> float:
        errors, limit = self._evidence.tracking_errors, AGREEMENT_TOLERANCES * self._tolerance
        return float(np.mean(np.less(errors, limit))) if errors else 0.0

    def _refit_connected(self, training: slice) -> tuple[Pipeline, Array, Array]:
        """Refit, if necessary without a few episodes that overlap only the held-out rows.

        Return the rows that were used as well.
        """
        rows = np.arange(len(self._experience))[training]
        try:
            return *self._refit(rows), rows
        except DisconnectedError as error:
            if not 0 < len(error.rows) <= MAX_DISCONNECTED_FRACTION * len(rows):
                raise
            rows = np.delete(rows, error.rows)
        return *self._refit(rows), rows

    def _add_fold(self, training: slice, held_out: slice) -> None:
        try:
            self._folds.append((*self._refit_connected(training), held_out))
        except Exception as error:  # A plugin may fail in any way on rows that it did not expect.
            self._evidence.refit_failure = str(error)
            return
        self._score_fold(*self._folds[-1], SEGMENT_COUNT)

    def _score_fold(
        self, pipeline: Pipeline, features: Array, rows: Array, held_out: slice, segment_count: int
    ) -> None:
        evidence, space = self._evidence, pipeline.state_space
        own = self._configurations[rows]
        refitted = pipeline.states[:, space.configuration_columns] / space.step_length
        # Both directions, since either map may lack an axis that the other has.
        residuals = (align(refitted, own) - own, align(own, refitted) - refitted)
        evidence.shape_errors.append(max(math.sqrt(r.var(axis=0).sum()) for r in residuals))

        features = features[held_out]
        transitions, radius = self._experience[held_out].transitions, self._tolerance
        distances = KDTree(own, balanced_tree=False).query(
            self._configurations[held_out], distance_upper_bound=radius / 2
        )[0]
        is_mapped = np.isfinite(distances)
        track = track_segments(pipeline, features, transitions, is_mapped, radius, segment_count)
        tracked = track.states[:, space.configuration_columns] / space.step_length
        offsets = align(refitted, own, tracked) - self._configurations[held_out][track.rows]
        evidence.tracking_errors += np.linalg.norm(offsets[track.is_localized], axis=1).tolist()
        evidence.revisit_count += int(is_mapped[track.rows].sum())
        evidence.tracked_count += len(track.rows)
        is_observed = self._embedded.is_observed
        is_observed = np.ones(len(features), bool) if is_observed is None else is_observed[held_out]
        evidence.forecast_errors += list(
            compute_forecast_errors(pipeline, features, is_observed, track, radius)
        )

    def _is_conclusive(self) -> bool:
        """Whether the evidence passes every test by a wide margin."""
        evidence = self._evidence
        return (
            self._test_held_out() is None
            and evidence.shape_error <= CLEAR_ERROR_TOLERANCES * self._tolerance
            and len(evidence.tracking_errors) >= CLEAR_COVERAGE_FRACTION * evidence.tracked_count
            and self._agreement >= CLEAR_AGREEMENT_FRACTION
        )

    def _test_structure(self) -> Failure | None:
        consistency = self._consistency
        if not np.ptp(self._configurations, axis=0).any():
            return Failure("overlap", "every observation has the same state")
        if consistency.has_lost_axis:
            return Failure(
                "lost axis",
                "an action changes the observation but not the state, so the map lacks a "
                f"coordinate: {describe_overlap_cause(consistency)}",
            )
        is_lookup = self._space.is_discrete and self._embedded.encoder is not None
        max_overlap = MAX_LOOKUP_OVERLAP_FRACTION if is_lookup else MAX_OVERLAP_FRACTION
        if consistency.overlap_fraction > max_overlap:
            return Failure(
                "overlap",
                f"{consistency.overlap_fraction:.0%} of the revisited states have unrelated "
                "observations, so different states overlap: " + describe_overlap_cause(consistency),
            )
        if consistency.has_merged_aliases:
            return Failure(
                "overlap",
                "the encoded state jumps between distant positions, so separate areas probably "
                f"look alike, which only the pose graph tells apart; {MORE_DATA}",
            )
        if consistency.discontinuity_fraction > MAX_DISCONTINUITY_FRACTION:
            return Failure(
                "discontinuity",
                f"in {consistency.discontinuity_fraction:.1%} of the steps the state jumps while "
                f"the observation changes little, so the map is cut where the world is not; "
                + MORE_DATA,
            )
        if self._error_ratio > 1:
            return self._describe_shape_failure()
        return None

    def _test_held_out(self) -> Failure | None:
        evidence = self._evidence
        if not evidence.shape_errors:
            return Failure(
                "data",
                f"no map is found in {1 - HELD_OUT_FRACTION:.0%} of the steps, so this one cannot "
                f"be checked ({evidence.refit_failure}); {MORE_DATA}",
            )
        if self._error_ratio > 1:
            return self._describe_shape_failure()
        if len(evidence.forecast_errors) < MIN_FORECAST_BLOCK_COUNT:
            return Failure("data", f"the held-out steps never revisit the rest; {MORE_DATA}")
        against_persistence, against_shuffled = evidence.compute_t_statistics()
        uses_actions = against_shuffled > MIN_T_STATISTIC or self._is_route
        if against_persistence < MIN_T_STATISTIC or not uses_actions:
            baseline = "no change of state" if uses_actions else "shuffled actions"
            return Failure(
                "forecast",
                f"the map forecasts held-out observations no better than {baseline} would; check "
                "that the actions belong to these observations and visibly move the agent, or "
                "record more steps",
            )
        if len(evidence.tracking_errors) < MIN_LOCALIZED_FRACTION * evidence.revisit_count:
            return Failure(
                "tracking",
                f"the localizer is ambiguous in most held-out steps; {MORE_DATA}",
            )
        if self._agreement < MIN_AGREEMENT_FRACTION:
            return Failure(
                "tracking",
                f"a map fitted without them locates {1 - self._agreement:.0%} of the held-out "
                f"observations elsewhere; {MORE_DATA}",
            )
        return None

    def _describe_shape_failure(self) -> Failure:
        return Failure(
            "shape",
            f"the data do not determine the map's shape: its estimated error is {self._error:.3g} "
            f"steps, and the tolerance is {self._tolerance:.2g}; {MORE_DATA}",
        )

    def _is_controlled_loop(self) -> bool:
        """Whether the map is one cycle on which the state predicts the action.

        A controller that follows a route only reacts to the state, so its actions add nothing to
        a forecast. A cycle that is not the agent's, such as a changing light, predicts no action.
        """
        if (self._space.position_count, self._space.angle_count) != (0, 1):
            return False
        states, actions = self._configurations[self._transitions.source], self._transitions.vectors
        half = len(actions) // 2
        neighbours = nearest(states[half:], states[:half], max(1, min(half // 20, 50)))[1]
        residual = np.square(actions[half:] - actions[neighbours].mean(axis=1)).mean()
        return bool(
            residual <= MAX_CONTROLLER_RESIDUAL_FRACTION * actions[half:].var(axis=0).mean()
        )

    def _conclude(self, score: float | None, failure: Failure | None) -> Validation:
        evidence, consistency = self._evidence, self._consistency
        against_persistence, against_shuffled = evidence.compute_t_statistics()
        statistics = {
            "error_steps": self._error,
            "refit_error_steps": evidence.shape_error,
            "duplicate_error_steps": consistency.duplicate_error,
            "overlap_fraction": consistency.overlap_fraction,
            "discontinuity_fraction": consistency.discontinuity_fraction,
            "localized_fraction": len(evidence.tracking_errors) / max(evidence.revisit_count, 1),
            "agreement_fraction": self._agreement,
            "t_against_persistence": against_persistence,
            "t_against_shuffled": against_shuffled,
        }
        reason = (
            failure.reason
            if failure
            else f"checked on {len(evidence.tracking_errors):,} held-out observations"
        )
        has_estimate = failure is None or failure.test == "shape"
        quality = Quality(score, reason, self._error if has_estimate else None, failure is not None)
        return Validation(quality, failure, statistics)

"""Score any motion model by one likelihood ratio, of loops against control sequences."""

from dataclasses import dataclass

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.pose_graph.motion_loops import Loops

MIN_RESIDUAL_STEPS = 0.55
"""The floor of the inliers' residual deviation."""
INLIER_FRACTION_RANGE = (0.05, 0.98)
INITIAL_VARIANCE = 1.0
INITIAL_VARIANCE_PER_STEP = 0.05
"""The fit starts from small residuals, since outliers form a local optimum at large ones."""
RIDGE = 1e-3
MIN_GAIN_NATS = 0.03
SIGNIFICANCE_DEVIATIONS = 3.0


@dataclass(frozen=True, eq=False)
class Residuals:
    """The net displacement of action sequences, in steps, along each axis of the state.

    Attributes:
        closed: (loops, axes) Of the loops.
        controls: (controls, axes) Of the controls.
    """

    closed: Array
    controls: Array

    def __add__(self, other: Residuals) -> Residuals:
        return Residuals(
            np.hstack([self.closed, other.closed]), np.hstack([self.controls, other.controls])
        )


@dataclass(frozen=True, eq=False)
class Closure:
    """A mixture of inlier loops, with small residuals, and outlier loops.

    An outlier is a random action sequence. An inlier is one that passed a Gaussian kernel on its
    residual, normalized by the controls' pass rate. Models with different axes are thus comparable.

    Attributes:
        inlier_probabilities: (loops,)
        variances: (bands, axes) The mean squared residual of inliers.
        gains: (loops,) Each loop's log likelihood ratio against a random sequence.
    """

    inlier_probabilities: Array
    variances: Array
    gains: Array

    @property
    def gain(self) -> float:
        return float(self.gains.mean())

    def compute_weights(self, loops: Loops) -> Array:
        """Return the (loops,) weights for a least-squares fit."""
        return self.inlier_probabilities / self.variances.mean(axis=1)[loops.closed.bands]

    def is_better_than(self, simpler: Closure, margin: float = 0.0) -> bool:
        """Whether the gain exceeds that of ``simpler`` by ``margin`` plus the sampling error."""
        extra = self.gains - simpler.gains
        sampling_error = SIGNIFICANCE_DEVIATIONS * extra.std() / np.sqrt(len(extra))
        return bool(extra.mean() > margin + max(MIN_GAIN_NATS, sampling_error))


def fit_closure(
    loops: Loops, residuals: Residuals, inlier_probabilities: Array | None = None, rounds: int = 8
) -> Closure:
    """Fit the mixture by expectation-maximization, by default from the smaller residuals."""
    closed, controls = loops.closed, loops.controls
    squares, control_squares = residuals.closed**2, residuals.controls**2
    if inlier_probabilities is None:
        inlier_probabilities = _evaluate_kernel(
            squares, INITIAL_VARIANCE + INITIAL_VARIANCE_PER_STEP * closed.lengths[:, None]
        )
    for _ in range(rounds):
        inlier_counts = closed.sum_bands(inlier_probabilities)
        variances = closed.sum_bands(inlier_probabilities[:, None] * squares) / (
            inlier_counts[:, None] + 1e-9
        )
        variances += MIN_RESIDUAL_STEPS**2
        inlier_fractions = np.clip(inlier_counts / closed.band_sizes, *INLIER_FRACTION_RANGE)
        passed = controls.sum_bands(_evaluate_kernel(control_squares, variances[controls.bands]))
        pass_rates = (passed + 0.5) / (controls.band_sizes + 0.5)
        true = (inlier_fractions / pass_rates)[closed.bands] * _evaluate_kernel(
            squares, variances[closed.bands]
        )
        likelihoods = true + 1 - inlier_fractions[closed.bands]
        inlier_probabilities = true / likelihoods
    return Closure(inlier_probabilities, variances, np.log(likelihoods))


def compute_moments(
    loops: Loops, closed: Array, controls: Array, weights: Array
) -> tuple[Array, Array]:
    """Return the (k, k) second moments of the loops' and controls' effects, equally weighted."""
    band_weights = loops.closed.sum_bands(weights) / loops.controls.band_sizes
    control_weights = band_weights[loops.controls.bands]
    usage = weights @ loops.closed.usage
    # Loops may use some actions less than controls do, which is not evidence of closure.
    usage_ratios = np.sqrt(usage / (control_weights @ loops.controls.usage + 1e-9))
    # The ridge prevents a rarely used action from forming its own axis.
    ridge = (RIDGE * usage.mean() + 1e-9) * np.eye(len(usage))
    return (
        (closed.conj().T * weights) @ closed + ridge,
        (controls.conj().T * control_weights) @ controls * np.outer(usage_ratios, usage_ratios),
    )


def _evaluate_kernel(squares: Array, variances: Array) -> Array:
    return np.exp(-0.5 * np.einsum("...a,...a->...", squares, 1 / variances))

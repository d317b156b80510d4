"""Find collisions under momentum: sparse changes of velocity that the encoder's error hides."""

import numpy as np
from scipy.ndimage import convolve1d, maximum_filter1d

from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.noise import ResidualNoise
from subjmap_plugins.embeddings.encoder.timeline import Timeline

VARIANCE_RATIOS = 10.0 ** np.arange(-1, 3.6, 0.75)  # of the encoder error to the process noise
NOISY_VARIANCE_RATIO = 16.0  # of the encoder error to the control
DEGREES_OF_FREEDOM = 3.0
REWEIGHTING_ITERATIONS = 7
OUTLIER_VARIANCES = 2.0  # an excess above this many inlier variances marks an outlier
OUTLIER_GAIN = 3.0
TELEPORT_SPEED_RATIO = 3.0  # to the 95th percentile of the speed
REST_SIGNAL_TO_NOISE = 20.0
REST_WINDOW_STEPS = (2, 16)
MAX_REST_FRACTION = 0.2
EXCLUDED_VARIANCE_RATIO = 1e6


def estimate_variances(
    timeline: Timeline,
    momentum: float,
    residuals: Array,
    is_impulse: Array,
    is_outlier_row: Array,
    min_variance: float,
    control_variance: float,
) -> tuple[float, float]:
    """Return the most likely process and encoder variances, without the flagged steps and rows.

    An encoder error that is far above the control, and persists for some steps as rounding to
    pixels does, passes for process noise. The process variance is then at most the control's.
    """
    process = np.where(is_impulse, EXCLUDED_VARIANCE_RATIO, 1.0)
    fits = []
    for ratio in VARIANCE_RATIOS:
        noise = ResidualNoise(
            timeline, momentum, process, np.where(is_outlier_row, EXCLUDED_VARIANCE_RATIO, ratio)
        )
        count = max(
            np.count_nonzero(noise.has_equation & ~is_impulse) - np.count_nonzero(is_outlier_row), 1
        )
        scale = max(
            float(np.sum(noise.whiten_exactly(residuals[:, None]) ** 2)) / count,
            min_variance / ratio,
        )
        cost = count * np.log(scale) / 2 + noise.log_diagonal[noise.has_equation].sum()
        fits.append((cost, scale, scale * ratio))
    best = min(fits)
    if best[2] > NOISY_VARIANCE_RATIO * control_variance:
        best = min(fits, key=lambda each: (max(each[1], control_variance), each[0]))
    return best[1:]


def find_possible_impulses(increments: Array, control: Array, is_valid: Array) -> Array:
    """Return (T - 1,) whether a collision or a teleport could have changed each step's velocity.

    A collision cannot raise the speed. A step that seems to do so has left a compressed part of
    the map, and must stay in the regression, which then expands that part.
    """
    speeds = np.abs(increments) * is_valid
    earlier = np.max([np.roll(speeds, lag) for lag in (1, 2, 3)], axis=0)
    is_teleport = speeds > TELEPORT_SPEED_RATIO * np.quantile(speeds[is_valid], 0.95)
    return (speeds <= earlier + np.abs(control)) | is_teleport


def find_resting_steps(
    increments: Array, forces: Array, encoder_variance: float, is_valid: Array
) -> Array:
    """Return (T - 1,) whether the coordinate is stationary despite ``forces``, as at a limit.

    No single residual of such a contact is an outlier. Over w steps to either side, free motion
    has a second difference equal to the triangular sum of the forces, and w makes that stand out.
    """
    ratio = REST_SIGNAL_TO_NOISE * np.sqrt(encoder_variance) / (forces.std() + 1e-30)
    width = int(np.clip(np.ceil(np.sqrt(ratio)), *REST_WINDOW_STEPS))
    expected = convolve1d(forces, width - np.abs(np.arange(1 - width, width)), mode="constant")
    sums = np.convolve(increments * is_valid, np.ones(width))
    before, after = np.abs(np.append(0, sums[:-width])), np.abs(sums[width - 1 :])
    is_resting = np.maximum(before, after) < MAX_REST_FRACTION * np.abs(expected)
    return maximum_filter1d(is_resting, width | 1) & is_valid


def find_outliers(
    timeline: Timeline,
    momentum: float,
    residuals: Array,
    is_possible: Array,
    process_variance: float,
    encoder_variance: float,
) -> tuple[Array, Array]:
    """Return the excess variance of each step and of each row; it is 0 at the inliers.

    Both noises follow Student's t, and are separated by iteratively reweighted smoothing. Every
    large residual starts as an impulse, and shrinks if the encoder's error explains it.
    """
    missing = (timeline.row_variance_factors - 1) * encoder_variance
    step_excess, row_excess = is_possible * residuals**2, missing
    for _ in range(REWEIGHTING_ITERATIONS):
        noise = ResidualNoise(
            timeline, momentum, process_variance + step_excess, encoder_variance + row_excess
        )
        process_noise, encoder_error = noise.split_residuals(residuals)
        step_excess = is_possible * process_noise**2 / DEGREES_OF_FREEDOM
        row_excess = encoder_error**2 / DEGREES_OF_FREEDOM + missing
    # A variance in proportion to the size is Huber's loss, so an outlier keeps some influence.
    slope = OUTLIER_GAIN * np.sqrt(encoder_variance)
    return (
        slope * np.abs(process_noise) * (step_excess > OUTLIER_VARIANCES * process_variance),
        slope * np.abs(encoder_error) * (row_excess > OUTLIER_VARIANCES * encoder_variance)
        + missing,
    )

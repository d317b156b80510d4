"""Fit ``(1 - momentum L) Δx = B u + drift(x) + noise``, where L is the lag operator."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.contacts import classify_steps
from subjmap_plugins.embeddings.encoder.coordinates import (
    Coordinate,
    evaluate_drift_basis,
    stack_configurations,
    stack_increments,
)
from subjmap_plugins.embeddings.encoder.impulses import (
    estimate_variances,
    find_outliers,
    find_possible_impulses,
    find_resting_steps,
)
from subjmap_plugins.embeddings.encoder.noise import ResidualNoise
from subjmap_plugins.embeddings.encoder.regression import compute_explained_moments
from subjmap_plugins.embeddings.encoder.timeline import MAX_DELAY_STEPS, Timeline

MIN_MOMENTUM = 0.25
INSTRUMENT_POLES = (0.7, 0.93)
NEIGHBOUR_COUNT = 16
REST_VARIANCE_RATIO = 30.0  # of the process noise in a lasting contact to the control
MIN_DRIFT_RATIO = 0.3  # of the drift's standard deviation to the control's
MIN_DRIFT_FRACTION = 0.05  # of the residual variance, that a drift must explain


class Structure(NamedTuple):
    """What all coordinates share. The delay is a multiple of half a step."""

    momentum: float
    delay_steps: float


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The model of one coordinate.

    Attributes:
        gains: (k,) B, the effect of each action column.
        control: (T - 1,) B u for each step, with the delay applied and shortened by contact.
        drift: (T - 1,) The rest of the prediction.
        has_drift: Whether the drift depends on the configuration.
        free_probability: (T - 1,) That each step is neither a contact nor an outlier.
        noise: The most likely covariance of the residuals.
        process_variance: The minimum process variance in ``noise``: that of a free step.
    """

    gains: Array
    control: Array
    drift: Array
    has_drift: bool
    free_probability: Array
    noise: ResidualNoise
    process_variance: float

    def limit_bandwidth(self, cutoff_radians_per_step: float) -> ResidualNoise:
        """Return a covariance under which a regression fits all frequencies above the cutoff.

        The encoder's error is smooth along a trajectory, so the most likely covariance takes it
        for process noise. A regression under that covariance would shrink the coordinate.
        """
        noise, lag = self.noise, np.exp(1j * cutoff_radians_per_step)
        limit = np.min(noise.encoder_variance) * abs((1 - lag) * (1 - noise.momentum * lag)) ** 2
        return replace(
            noise, process_variance=noise.process_variance - max(self.process_variance - limit, 0)
        )


def estimate_structure(
    timeline: Timeline, coordinates: list[Coordinate], weights: Array | None = None
) -> Structure:
    """Estimate the momentum for each delay by two-stage least squares, and keep the best delay.

    Earlier actions are the instruments, because they are independent of the encoder's error.
    ``weights`` (T - 1, d) discount the contacts.
    """
    increments, drift_basis = stack_increments(coordinates), evaluate_drift_basis(coordinates)
    history = timeline.stack_action_history()
    oldest = timeline.delay_actions(MAX_DELAY_STEPS)
    filtered = [lfilter([1 - pole], [1, -pole], oldest, axis=0) for pole in INSTRUMENT_POLES]
    instruments = np.hstack([drift_basis, history, *filtered])
    delays = np.arange(0, MAX_DELAY_STEPS + 0.5, 0.5)
    selectors = [
        _build_selector(each, drift_basis.shape[1], timeline.actions.shape[1], instruments.shape[1])
        for each in delays
    ]
    is_observed = timeline.find_observed_steps(has_momentum=True)
    roots = is_observed[:, None] * np.sqrt(np.ones_like(increments) if weights is None else weights)
    # For each delay: the moments of the increment and its lag that only other delays explain.
    moments = np.zeros((len(delays), 2, 2))
    for values, root in zip(increments.T, roots.T, strict=True):
        weighted = instruments * root[:, None]
        responses = np.column_stack([values, np.roll(values, 1)]) * root[:, None]
        gram, products = weighted.T @ weighted, weighted.T @ responses
        explained = [
            compute_explained_moments(each.T @ gram @ each, each.T @ products) for each in selectors
        ]
        unexplained = compute_explained_moments(gram, products) - np.array(explained)
        moments += unexplained / (responses[:, 0] @ responses[:, 0] + 1e-30)
    momenta = np.clip(moments[:, 0, 1] / (moments[:, 1, 1] + 1e-12), 0, 1)
    errors = moments[:, 0, 0] - 2 * momenta * moments[:, 0, 1] + momenta**2 * moments[:, 1, 1]
    best = errors.argmin()
    return Structure(
        float(momenta[best]) if momenta[best] >= MIN_MOMENTUM else 0.0, float(delays[best])
    )


def refine_structure(
    timeline: Timeline,
    coordinates: list[Coordinate],
    dynamics: list[Dynamics],
    structure: Structure,
) -> Structure:
    """Estimate the structure again without the contacts; with momentum, by maximum likelihood."""
    weights = np.column_stack([each.free_probability for each in dynamics])
    estimate = estimate_structure(timeline, coordinates, weights)
    if not (structure.momentum and estimate.momentum):
        return estimate
    increments, drift_basis = stack_increments(coordinates), evaluate_drift_basis(coordinates)

    def compute_cost(momentum: float, delay_steps: float) -> float:
        actions, cost = timeline.delay_actions(delay_steps), 0.0
        for model, values in zip(dynamics, increments.T, strict=True):
            noise = replace(model.noise, momentum=momentum)
            columns = np.column_stack(
                [
                    actions,
                    drift_basis if model.has_drift else drift_basis[:, :1],
                    noise.subtract_momentum(values),
                ]
            )
            cost += (
                np.log(_solve_whitened(noise, columns)[1]) / 2
                + noise.log_diagonal[noise.has_equation].mean()
            )
        return cost

    delays = np.unique(
        np.clip(estimate.delay_steps + np.array([-1, -0.5, 0, 0.5]), 0, MAX_DELAY_STEPS)
    )
    delay_steps = float(
        min(delays, key=lambda each: compute_cost(max(structure.momentum, estimate.momentum), each))
    )
    result = minimize_scalar(
        compute_cost, args=(delay_steps,), bounds=(MIN_MOMENTUM, 1), options={"xatol": 3e-3}
    )
    return Structure(float(result.x), delay_steps)


def fit_dynamics(
    timeline: Timeline, coordinates: list[Coordinate], structure: Structure
) -> list[Dynamics]:
    """Fit the gains, the drift and the contacts of each coordinate."""
    actions = timeline.delay_actions(structure.delay_steps)
    drift_basis = evaluate_drift_basis(coordinates)
    increments = stack_increments(coordinates).T
    if structure.momentum:
        return [
            _fit_second_order(timeline, each, actions, drift_basis, structure.momentum)
            for each in increments
        ]
    configurations = stack_configurations(coordinates)
    midpoints = (configurations[:-1] + configurations[1:]) / 2
    neighbours = KDTree(midpoints).query(
        midpoints, range(1, 1 + min(NEIGHBOUR_COUNT, len(midpoints)))
    )[1]
    return [
        _fit_first_order(timeline, each, actions, drift_basis, neighbours) for each in increments
    ]


def smooth_coordinate(coordinate: Coordinate, model: Dynamics) -> Array:
    """Return the posterior mean of the coordinate, given its dynamics and its encoded values."""
    return coordinate.values - model.noise.split_residuals(compute_residuals(coordinate, model))[1]


def compute_residuals(coordinate: Coordinate, model: Dynamics) -> Array:
    """Return the (T - 1,) part of each step that the model does not predict."""
    response = model.noise.subtract_momentum(coordinate.compute_increments())
    return response - model.control - model.drift


def _build_selector(
    delay_steps: float, drift_count: int, action_count: int, instrument_count: int
) -> Array:
    """Return the map from the instruments to the drift basis and the delayed action."""
    taps = np.maximum(1 - np.abs(np.arange(MAX_DELAY_STEPS + 1) - delay_steps), 0)
    selector = block_diag(np.eye(drift_count), np.kron(taps[:, None], np.eye(action_count)))
    return np.pad(selector, [(0, instrument_count - len(selector)), (0, 0)])


def _fit_first_order(
    timeline: Timeline, increments: Array, actions: Array, drift_basis: Array, neighbours: Array
) -> Dynamics:
    is_observed = timeline.find_observed_steps(has_momentum=False)
    weights = (
        is_observed
        / (1 + increments**2 / (25 * np.quantile(increments[is_observed] ** 2, 0.9) + 1e-30)) ** 2
    )
    # Until the contacts are known, a drift would absorb their effect.
    for basis in (drift_basis[:, :1], drift_basis):
        noise = ResidualNoise(timeline, 0.0, 1 / (weights + 1e-6), 0.0)
        gains, drift, has_drift = _fit_forces(noise, increments, actions, basis)
        steps = classify_steps(
            increments, actions @ gains + drift, actions @ gains, is_observed, neighbours
        )
        weights = is_observed * steps.free_probability
    # A step's residual holds the errors of two rows.
    process, encoder = steps.noise_variance / 2, steps.noise_variance / 4
    rows = encoder * timeline.row_variance_factors
    noise = ResidualNoise(timeline, 0.0, process + steps.variance / 2, rows)
    return Dynamics(
        gains, actions @ gains + steps.correction, drift, has_drift, weights, noise, process
    )


def _fit_second_order(
    timeline: Timeline, increments: Array, actions: Array, drift_basis: Array, momentum: float
) -> Dynamics:
    step_excess, row_excess = np.zeros(len(timeline)), timeline.row_variance_factors - 1
    noise = ResidualNoise.from_ratio(timeline, momentum, 10.0)
    response = noise.subtract_momentum(increments)
    min_variance = 1e-6 * np.mean(response[noise.has_equation] ** 2) + 1e-30
    for _ in range(2):
        gains, drift, has_drift = _fit_forces(noise, response, actions, drift_basis)
        residuals = (response - actions @ gains - drift) * noise.has_equation
        control_variance = float(np.var(actions @ gains))
        process, encoder = estimate_variances(
            timeline,
            momentum,
            residuals,
            step_excess > 0,
            row_excess > 0,
            min_variance,
            control_variance,
        )
        forces = actions @ gains + drift
        is_resting = find_resting_steps(increments, forces, encoder, timeline.is_valid)
        is_possible = find_possible_impulses(increments, forces, timeline.is_valid)
        step_excess, row_excess = find_outliers(
            timeline, momentum, residuals + is_resting * forces, is_possible, process, encoder
        )
        step_excess += is_resting * REST_VARIANCE_RATIO * control_variance
        noise = ResidualNoise(timeline, momentum, process + step_excess, encoder + row_excess)
    return Dynamics(
        gains,
        actions @ gains - is_resting * forces,
        drift,
        has_drift,
        1.0 * (step_excess == 0),
        noise,
        process,
    )


def _fit_forces(
    noise: ResidualNoise, response: Array, actions: Array, drift_basis: Array
) -> tuple[Array, Array, bool]:
    """Return the gains, the drift, and whether it is more than a constant."""
    count = actions.shape[1]
    coefficients, error = _solve_whitened(noise, np.column_stack([actions, drift_basis, response]))
    plain, plain_error = _solve_whitened(
        noise, np.column_stack([actions, drift_basis[:, 0], response])
    )
    drift = drift_basis @ coefficients[count:]
    is_strong = drift.std() > MIN_DRIFT_RATIO * (actions @ coefficients[:count]).std()
    if is_strong and error < (1 - MIN_DRIFT_FRACTION) * plain_error:
        return coefficients[:count], drift, True
    return plain[:count], np.full(len(response), plain[count]), False


def _solve_whitened(noise: ResidualNoise, columns: Array) -> tuple[Array, float]:
    """Regress the last column on the others; return the coefficients and the squared error."""
    whitened = noise.whiten_exactly(columns)
    gram = whitened.T @ whitened
    coefficients = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1], rcond=1e-10)[0]
    return coefficients, max(float(gram[-1, -1] - gram[-1, :-1] @ coefficients), 1e-30)

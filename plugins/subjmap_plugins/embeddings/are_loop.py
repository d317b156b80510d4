"""Map an agent that a controller keeps on one closed route."""

import numpy as np
import scipy.fft
from scipy.ndimage import gaussian_filter1d
from scipy.special import factorial

from subjmap import Embedded, Motions, NoMapError, Transitions
from subjmap.arrays import Array, split_blocks, wrap_angle
from subjmap.errors import IncompatibleError
from subjmap.progress import report_progress

MIN_LAP_STEPS = 40
MIN_FEATURE_CORRELATION = 0.3  # at a lag of one lap, relative to a lag of one step
MIN_ACTION_CORRELATION = 0.12  # at a lag of one lap
SECTOR_COUNT = 8
MIN_RETRACED_FRACTION = 0.75  # of the sectors; the agent may pause in the rest
MAX_CELLS = 200
MAX_ADVANCE_CELLS = 4  # per step
NATS_PER_CELL = 1.5  # at a typical residual; low, as residuals are autocorrelated
SMOOTHING_LAPS = 0.012  # prevents each lap from occupying its own cells
EM_ITERATIONS = 5


class LoopEmbedding:
    """Embed each observation on a circle, along which every action advances the state.

    A wall-follower or a patrol repeats its route under feedback control, so its actions do not
    determine planar motions, only the phase along the route. Laps are aligned by a cyclic hidden
    Markov model whose cells learn the mean features.
    """

    provides = frozenset({"motions"})

    def embed(self, features: Array, transitions: Transitions, dims: int | None) -> Embedded:
        if dims not in (None, 2):
            raise IncompatibleError(f"a loop has 2 dimensions, not dims={dims}")
        lap = estimate_lap_steps(features, transitions)
        if lap is None:
            raise NoMapError(
                "the observations do not repeat lap after lap, so this is not one closed route; "
                "record at least two laps, or use the embedding 'are-graph'"
            )
        route = _CyclicModel(features, transitions, lap)
        motions = Motions(
            shifts=np.zeros((len(route.turns), 0)),
            turns=route.turns,
            heading_radius=lap / (2 * np.pi),
        )
        states = motions.compose_states(
            np.zeros((len(features), 0)), route.angles, np.zeros(len(features))
        )
        laps = float(np.sum(transitions.vectors @ route.turns) / (2 * np.pi))
        revisits = _find_revisits(route.angles, transitions)
        return Embedded(states, motions=motions, revisits=revisits, details={"laps": laps})


def is_applicable(features: Array, transitions: Transitions) -> bool:
    """Whether the features are periodic, under actions that are approximately periodic.

    Exactly periodic actions are a script, whose planar motions can be learned instead. With
    aperiodic actions the cycle is exogenous, such as changing illumination.
    """
    lap = estimate_lap_steps(features, transitions)
    if lap is None:
        return False
    actions = transitions.actions
    lags = range(int(0.9 * lap), int(1.1 * lap) + 1)
    if any(np.array_equal(actions[lag : 2 * lap], actions[: 2 * lap - lag]) for lag in lags):
        return False
    smoothed_actions = gaussian_filter1d(
        transitions.vectors.astype(float), SMOOTHING_LAPS * lap, axis=0
    )
    smoothed_actions -= smoothed_actions.mean(axis=0)
    later, earlier = smoothed_actions[lap:], smoothed_actions[:-lap]
    return bool(np.sum(later * earlier) >= MIN_ACTION_CORRELATION * np.sum(later**2))


def estimate_lap_steps(features: Array, transitions: Transitions) -> int | None:
    """Return the first autocovariance peak of the longest episode's features, or None."""
    episode_features = features[_find_longest_episode(transitions)]
    size = len(episode_features)
    if size < 2 * MIN_LAP_STEPS:
        return None
    padded = scipy.fft.next_fast_len(2 * size)
    spectra = scipy.fft.rfft(
        (episode_features - episode_features.mean(axis=0)).astype(np.float32), padded, axis=0
    )
    autocovariance = scipy.fft.irfft(np.sum(np.abs(spectra) ** 2, axis=1))[: size // 2]
    autocovariance /= size - np.arange(len(autocovariance))
    zero_crossing = int(np.argmax(autocovariance < 0))
    best = autocovariance[zero_crossing:].max()
    if (
        not zero_crossing
        or autocovariance[1] < MIN_FEATURE_CORRELATION * autocovariance[0]
        or best < MIN_FEATURE_CORRELATION * autocovariance[1]
    ):
        return None
    first = zero_crossing + int(np.argmax(autocovariance[zero_crossing:] >= 0.8 * best))
    lap = first + int(np.argmax(autocovariance[first : first + first // 4 + 1]))
    if not MIN_LAP_STEPS <= lap < len(autocovariance) - 1:
        return None
    # A random walk may retrace one segment; a route retraces nearly every sector.
    rows = np.arange(size - lap)
    sectors = rows % lap * SECTOR_COUNT // lap
    whole, *parts = (
        np.bincount(
            sectors, np.sum((episode_features[rows + lag] - episode_features[rows]) ** 2, axis=1)
        )
        for lag in (lap, lap // 4, lap // 2, 3 * lap // 4)
    )
    return lap if np.mean(whole < np.min(parts, axis=0)) >= MIN_RETRACED_FRACTION else None


def _find_longest_episode(transitions: Transitions) -> slice:
    bounds = np.append(transitions.starts, transitions.rows)
    longest = int(np.argmax(np.diff(bounds)))
    return slice(bounds[longest], bounds[longest + 1])


class _CyclicModel:
    """The mean features of each cell of the loop, each action's turn, and each row's angle."""

    def __init__(self, features: Array, transitions: Transitions, lap: int) -> None:
        cells = min(lap, MAX_CELLS)
        self.cell_angles = 2 * np.pi * np.arange(cells) / cells
        self.mean_turn = 2 * np.pi / lap
        self.turns = self._fit_turns(transitions, np.full(len(transitions), self.mean_turn))
        first_lap = features[_find_longest_episode(transitions)][:lap]
        self.cell_means = _compute_cell_means(
            np.eye(cells)[np.arange(lap) * cells // lap], first_lap
        )
        self.residual_variance = float(features.var(axis=0).sum())
        for iteration in range(EM_ITERATIONS):
            report_progress("aligning laps", iteration, EM_ITERATIONS)
            beliefs = self.compute_beliefs(features, transitions)
            self.cell_means = _compute_cell_means(beliefs, features)
            residual = np.sum((features - beliefs @ self.cell_means) ** 2, axis=1).mean()
            self.residual_variance = max(float(residual), 1e-3 * self.residual_variance)
            self.angles = self.compute_mean_angles(beliefs)
            steps = self.angles[transitions.target] - self.angles[transitions.source]
            self.turns = self._fit_turns(transitions, wrap_angle(steps))

    def compute_beliefs(self, features: Array, transitions: Transitions) -> Array:
        """Return the (T, cells) smoothed posteriors, by the forward-backward algorithm."""
        likelihoods, kernels = (
            self._compute_likelihoods(features),
            self._compute_kernels(transitions),
        )
        cells, advances = np.arange(len(self.cell_means)), np.arange(MAX_ADVANCE_CELLS + 1)[:, None]
        behind, ahead = (cells - advances) % len(cells), (cells + advances) % len(cells)
        beliefs = likelihoods / likelihoods.sum(axis=1, keepdims=True)
        for row, kernel in zip(transitions.target, kernels, strict=True):
            belief = likelihoods[row] * (kernel @ beliefs[row - 1][behind] + 1e-20)
            beliefs[row] = belief / belief.sum()
        future = np.ones_like(beliefs)
        for row, kernel in zip(transitions.target[::-1], kernels[::-1], strict=True):
            message = kernel @ (likelihoods[row] * future[row])[ahead]
            future[row - 1] = message / message.sum() + 1e-20
        beliefs *= future
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        return beliefs

    def compute_mean_angles(self, beliefs: Array) -> Array:
        return np.arctan2(beliefs @ np.sin(self.cell_angles), beliefs @ np.cos(self.cell_angles))

    def _compute_likelihoods(self, features: Array) -> Array:
        likelihoods = np.empty((len(features), len(self.cell_means)))
        norms = np.sum(self.cell_means**2, axis=1)
        weight = NATS_PER_CELL * self.mean_turn / self.cell_angles[1] / self.residual_variance
        for block in split_blocks(len(features), len(self.cell_means)):
            cost = weight * (norms - 2 * features[block] @ self.cell_means.T)
            # The floor bounds the influence of one outlier.
            likelihoods[block] = np.exp(cost.min(axis=1, keepdims=True) - cost) + 1e-4
        return likelihoods

    def _compute_kernels(self, transitions: Transitions) -> Array:
        """Return the Poisson probabilities of advancing 0, 1, 2... cells in each transition."""
        turns = np.maximum(transitions.vectors @ self.turns, 0.1 * self.mean_turn)
        advances = np.arange(MAX_ADVANCE_CELLS + 1)
        kernels = (turns[:, None] / self.cell_angles[1]) ** advances / factorial(advances)
        return kernels / kernels.sum(axis=1, keepdims=True)

    @staticmethod
    def _fit_turns(transitions: Transitions, steps: Array) -> Array:
        return np.linalg.lstsq(transitions.vectors, steps)[0]


def _compute_cell_means(beliefs: Array, features: Array) -> Array:
    sums = np.column_stack([beliefs.T @ features, beliefs.sum(axis=0) + 1e-12])
    sums = gaussian_filter1d(sums, SMOOTHING_LAPS * len(sums), axis=0, mode="wrap")
    return sums[:, :-1] / sums[:, -1:]


def _find_revisits(angles: Array, transitions: Transitions) -> Array:
    """Pair each row of the longest episode with the first row one lap later."""
    episode = _find_longest_episode(transitions)
    travelled = np.maximum.accumulate(np.unwrap(angles[episode]))
    again = np.searchsorted(travelled, travelled + 2 * np.pi)
    rows = np.flatnonzero(again < len(travelled))
    return episode.start + np.column_stack([rows, again[rows]])

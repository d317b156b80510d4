"""Lay out the transition graph of a discrete world so that each action has one displacement."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse.csgraph import connected_components

from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.coordinates import compute_isotropic_frame
from subjmap_plugins.embeddings.encoder.regression import maximize_ratio
from subjmap_plugins.embeddings.encoder.symbols import SymbolChain

SATURATION_COUNT = 10.0  # observations of an edge at which it has half of the full weight
ROBUST_ITERATIONS = 6
SNAPPING_ITERATIONS = 8
MIN_EXPLAINED_FRACTION = 0.5
RELATIVE_EXPLAINED_FRACTIONS = (0.75, 0.6, 0.45)  # of the best direction's
MAX_OUTLIER_FRACTION = 0.12
MIN_MOVING_EDGE_FRACTION = 0.05
OUTLIER_STEPS = 0.5
MIN_OVERLAP_FRACTION = 0.2
DIFFUSION_COORDINATE_COUNT = 32
MIN_PERIOD_STEPS = 3
MAX_COLLISION_FRACTION = 0.02
TIE_OFFSET_STEPS = 0.01


class Layout(NamedTuple):
    """The configurations of the symbols.

    Attributes:
        configurations: One row for each symbol, in steps: positions, then (r cos, r sin) pairs.
        angle_radii: The radius of each axis that wraps around.
        outlier_fraction: The weight of the edges that are not a step of the layout.
    """

    configurations: Array
    angle_radii: tuple[float, ...]
    outlier_fraction: float


@dataclass(frozen=True, eq=False)
class Graph:
    """The E distinct transitions that change the observation.

    Attributes:
        incidence: (E, S) Gives each edge's displacement from the positions of the symbols.
        label_probabilities: (E, k) P(label | edge), had the labels been drawn uniformly.
        weights: (E,) From 0 to 1, by the number of observations.
    """

    incidence: scipy.sparse.csr_array
    label_probabilities: Array
    weights: Array

    @classmethod
    def from_chain(cls, chain: SymbolChain) -> Self:
        symbol_count, label_count = chain.symbols.max() + 1, chain.labels.max() + 1
        attempts = np.zeros((symbol_count, label_count))
        np.add.at(attempts, (chain.source, chain.labels), 1)
        is_move = chain.source != chain.target
        keys, edges = np.unique(
            (chain.source * symbol_count + chain.target)[is_move], return_inverse=True
        )
        source, target = np.divmod(keys, symbol_count)
        counts = np.zeros((len(keys), label_count))
        np.add.at(counts, (edges, chain.labels[is_move]), 1)
        rates = counts / (attempts[source] + 1)
        identity = scipy.sparse.eye_array(symbol_count, format="csr")
        totals = counts.sum(axis=1)
        return cls(
            identity[target] - identity[source],
            rates / rates.sum(axis=1, keepdims=True),
            totals / (totals + SATURATION_COUNT),
        )

    def integrate(self, displacements: Array, weights: Array) -> Array:
        """Return positions whose edges have the ``displacements``, by weighted least squares."""
        weighted = self.incidence.T.multiply(weights)
        laplacian = weighted @ self.incidence + 1e-11 * scipy.sparse.eye_array(
            self.incidence.shape[1]
        )
        return scipy.sparse.linalg.splu(laplacian.tocsc()).solve(weighted @ displacements)

    def compute_diffusion_coordinates(self) -> Array:
        """Return (S, n) Laplacian eigenvectors, in which neighbouring symbols are close."""
        laplacian = (self.incidence.T @ self.incidence).toarray()
        count = min(DIFFUSION_COORDINATE_COUNT, len(laplacian) - 1)
        eigenvalues, vectors = scipy.linalg.eigh(laplacian, subset_by_index=(1, count))
        return vectors / np.sqrt(eigenvalues + 0.1 * eigenvalues.mean() + 1e-9)

    def label_components(self, is_edge_kept: Array) -> Array:
        kept = abs(self.incidence[np.flatnonzero(is_edge_kept)])
        return connected_components(kept.T @ kept, directed=False)[1]


def lay_out_graph(graph: Graph) -> Layout | None:
    """Return None if no combination of the labels is a gradient on the graph."""
    best = None
    # A teleport on a small graph spoils one direction, until the reweighting has discounted it.
    for relative_fraction in RELATIVE_EXPLAINED_FRACTIONS:
        layout = _lay_out_directions(graph, relative_fraction)
        if layout is not None and layout.outlier_fraction <= MAX_OUTLIER_FRACTION:
            return layout
        best = best or layout
    return best


def _lay_out_directions(graph: Graph, relative_fraction: float) -> Layout | None:
    effects = _estimate_label_effects(graph, relative_fraction)
    if effects is None:
        return None
    positions = graph.integrate(graph.label_probabilities @ effects[0], effects[1])
    positions, errors, is_move = _snap_displacements(graph, positions, effects[0])
    components = graph.label_components(np.ones_like(is_move))
    for component in range(components.max() + 1):
        members = positions[components == component]
        positions[components == component] -= (members.min(axis=0) + members.max(axis=0)) / 2
    is_inlier = is_move & (np.linalg.norm(errors, axis=1) < OUTLIER_STEPS)
    layers = _assign_layers(positions, graph.label_components(is_inlier))
    if layers.any():
        positions = np.column_stack([positions, layers])
    periods = _find_periods(positions, errors[is_move])
    positions = separate_ties(positions)
    columns = [np.delete(positions, list(periods), axis=1)]
    radii = tuple(period / (2 * np.pi) for period in periods.values())
    for axis, radius in zip(periods, radii, strict=True):
        angles = positions[:, [axis]] / radius
        columns += [radius * np.cos(angles), radius * np.sin(angles)]
    return Layout(np.hstack(columns), radii, float(np.average(~is_inlier, weights=graph.weights)))


def _find_periods(positions: Array, errors: Array) -> dict[int, int]:
    """Return the period of each axis that wraps around.

    Along it most cut edges have an error of one period, and no two cells are a period apart.
    """
    cells, residuals = np.round(positions - positions[0]), np.abs(np.round(errors)).astype(int)
    cell_count = len(np.unique(cells, axis=0))
    periods = {}
    for axis, lengths in enumerate(residuals.T):
        counts = np.bincount(lengths[lengths > 0], minlength=1)
        period = int(counts.argmax())
        if period < MIN_PERIOD_STEPS or counts[period] < max(2, counts.sum() / 2):
            continue
        wrapped = cells.copy()
        wrapped[:, axis] %= period
        if (
            len(np.unique(wrapped, axis=0)) >= (1 - MAX_COLLISION_FRACTION) * cell_count
            and np.ptp(cells[:, axis]) >= period - 1
        ):
            periods[axis] = period
    return periods


def separate_ties(positions: Array) -> Array:
    """Shift symbols that coincide by multiples of ``TIE_OFFSET_STEPS`` along the first axis."""
    seen: dict[tuple[float, ...], int] = {}
    separated = positions.copy()
    for index, key in enumerate(map(tuple, np.round(positions, 1).tolist())):
        seen[key] = seen.get(key, -1) + 1
        separated[index, 0] += TIE_OFFSET_STEPS * seen[key]
    return separated


def _estimate_label_effects(graph: Graph, relative_fraction: float) -> tuple[Array, Array] | None:
    """Return the (k, d) isotropic effects of the labels, and robust weights of the edges."""
    probabilities, weights = graph.label_probabilities, graph.weights
    # A symbol that is entered from unusually many others is the target of a teleport.
    entering = graph.incidence.maximum(0)
    in_degrees = entering @ entering.sum(axis=0)
    weights = prior = weights * np.where(in_degrees > 2 * np.median(in_degrees), 0.1, 1)
    for _ in range(ROBUST_ITERATIONS):
        fitted = graph.incidence @ graph.integrate(probabilities, weights)
        weighted = probabilities.T * weights
        fractions, directions = maximize_ratio(weighted @ fitted, weighted @ probabilities)
        directions = directions[:, fractions > relative_fraction * fractions[0]]
        squared = np.square((probabilities - fitted) @ directions).sum(axis=1)
        typical = np.average(np.square(fitted @ directions).sum(axis=1), weights=weights)
        weights = prior / (1 + squared / (OUTLIER_STEPS**2 * typical + 1e-30))
    if fractions[0] < MIN_EXPLAINED_FRACTION or not directions.size:
        return None
    # Leave out the directions that few edges use, such as picking an object up.
    basis = np.linalg.qr(directions)[0]
    usage, axes = np.linalg.eigh(basis.T @ (weighted @ probabilities) @ basis)
    effects = basis @ axes[:, usage > MIN_MOVING_EDGE_FRACTION * usage.sum()]
    frame = compute_isotropic_frame(effects)
    return None if frame is None else (effects @ frame, weights)


def _snap_displacements(
    graph: Graph, positions: Array, effects: Array
) -> tuple[Array, Array, Array]:
    """Give each edge the effect of the label that it most resembles, and integrate again.

    Return the positions, each edge's error, and whether its labels are moves.
    """
    lengths = np.linalg.norm(effects, axis=1)
    is_moving = lengths > lengths.max() / 3
    moves = np.round(effects[is_moving] / np.median(lengths[is_moving]), 6)
    # Labels with equal lengths along the axes are unit steps of a grid.
    if np.abs(moves - np.round(moves)).max() < 0.3:
        moves = np.round(moves)
    moves = np.vstack([moves, np.zeros(moves.shape[1])])
    is_label_moving = graph.label_probabilities[:, is_moving].sum(axis=1) > 0.5
    spans = np.linalg.norm(graph.incidence @ positions, axis=1)[is_label_moving]
    positions = positions / (
        np.quantile(spans, 0.5, weights=graph.weights[is_label_moving], method="inverted_cdf")
        + 1e-30
    )
    expected = graph.label_probabilities @ effects / lengths.max()
    for iteration in range(SNAPPING_ITERATIONS):
        displacements = graph.incidence @ positions
        # A long edge is a teleport or wraps around, so only its labels tell its direction.
        is_long = np.linalg.norm(displacements, axis=1, keepdims=True) > 2
        scores = (
            np.where(is_long, expected, displacements + expected / 2) @ moves[:-1].T
            - np.square(moves[:-1]).sum(axis=1) / 2
        )
        targets = moves[np.where(is_label_moving, scores.argmax(axis=1), -1)]
        if iteration > 1:
            targets[np.linalg.norm(displacements, axis=1) < OUTLIER_STEPS / 2] = 0
        errors = np.linalg.norm(displacements - targets, axis=1) / OUTLIER_STEPS
        weights = (
            graph.weights
            / (1 + errors ** min(2 + iteration, 6))
            * np.where(is_label_moving, 1, 1e-3)
        )
        positions = graph.integrate(targets, weights + 1e-7)
    return positions, graph.incidence @ positions - targets, is_label_moving


def _assign_layers(positions: Array, components: Array) -> Array:
    """Return the lowest layer for each component on which it overlaps no earlier component."""
    cells = [tuple(cell) for cell in np.round(positions - positions[0]).tolist()]
    occupied: list[set[tuple[float, ...]]] = []
    layers = np.zeros(len(positions))
    for members in np.split(
        np.argsort(components, kind="stable"), np.cumsum(np.bincount(components))[:-1]
    ):
        own = {cells[member] for member in members}
        layer = next(
            (index for index, used in enumerate(occupied) if used.isdisjoint(own)), len(occupied)
        )
        if layer == len(occupied):
            occupied.append(set())
        occupied[layer] |= own
        layers[members] = layer
    return layers if np.mean(layers > 0) >= MIN_OVERLAP_FRACTION else np.zeros_like(layers)

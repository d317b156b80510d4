"""Search for the map of minimum description length, with random restarts."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from subjmap.errors import NoMapError
from subjmap.progress import report_progress
from subjmap_plugins.embeddings.lattice.acceptance import check_partial_map
from subjmap_plugins.embeddings.lattice.consensus import decode_poses, repair_by_consensus
from subjmap_plugins.embeddings.lattice.grid_map import UNASSIGNED, GridMap
from subjmap_plugins.embeddings.lattice.lattice import Lattice
from subjmap_plugins.embeddings.lattice.map_hypothesis import MapHypothesis
from subjmap_plugins.embeddings.lattice.mapping_pass import run_mapping_pass
from subjmap_plugins.embeddings.lattice.transition_priors import NoiseRates, TransitionPriors

FIRST_STAGE_ROWS = 500
MAX_INITIALIZATIONS = 8
SUFFICIENT_CONFIRMED_FRACTION = 0.8
"""Of an initial map's rows; above it, no further initialization is tried."""
STAGE_GROWTH_FACTOR = 2.7
MIN_SEGMENT_ROWS = 30
MAX_ATTEMPTS = 4
MANY_UNANCHORED_EPISODES = 30
"""Above this, attempts are slow, since each relocalizes every episode, and errors are outvoted."""
MAX_CONSENSUS_ITERATIONS = 6
MAX_REMAP_ITERATIONS = 3
COST_TOLERANCE_NATS = 10.0
MAX_TRELLIS_ENTRIES = 2e8
"""Rows times states. Consensus evaluates every state at every row, and is skipped above this."""


def search_map(
    lattice: Lattice, priors: TransitionPriors, rng: np.random.Generator
) -> MapHypothesis:
    """Return the first map with no contradiction, or the best once two attempts agree."""
    hypotheses: list[MapHypothesis] = []
    unanchored_count = len(priors.episodes) - len(priors.shared_starts)
    attempts = 2 if unanchored_count > MANY_UNANCHORED_EPISODES else MAX_ATTEMPTS
    for attempt in range(attempts):
        report_progress("searching for the lattice map", attempt, attempts)
        try:
            hypothesis = _map_incrementally(
                lattice, priors, hypotheses[0].rates if hypotheses else priors.rates, rng
            )
        except NoMapError:
            if attempt and not hypotheses:  # One failure can be due to the initialization.
                raise
            continue
        hypotheses = sorted(
            [*hypotheses, _refine_by_remapping(_iterate_consensus(hypothesis), rng)],
            key=lambda each: each.cost,
        )[:2]
        if hypotheses[0].is_noise_free or (
            hypotheses[1:] and hypotheses[1].cost - hypotheses[0].cost < COST_TOLERANCE_NATS
        ):
            break
    best = hypotheses[0]
    return decode_poses(best) if _is_consensus_applicable(best) else best


def _map_incrementally(
    lattice: Lattice, priors: TransitionPriors, rates: NoiseRates, rng: np.random.Generator
) -> MapHypothesis:
    """Map a growing fraction of the rows, keeping only poses that several segments confirmed.

    One undetected action failure offsets all later poses, and later visits would conform to it.
    """
    stages = max(
        round(np.log(len(priors.symbols) / FIRST_STAGE_ROWS) / np.log(STAGE_GROWTH_FACTOR)), 0
    )
    first_fraction, *fractions = STAGE_GROWTH_FACTOR ** np.arange(-stages, 1.0)
    # If a hidden wall is missed, the map extends through it and few rows are confirmed.
    initializations = []
    for offset_fraction in rng.random(MAX_INITIALIZATIONS if priors.hidden_walls else 1):
        episodes = [priors.episodes[index] for index in rng.permutation(len(priors.episodes))]
        segments = _select_segments(priors, episodes, first_fraction, offset_fraction)
        hypothesis = _remap_segments(GridMap(lattice, priors, rates), priors, None, segments, rng)
        check_partial_map(hypothesis)
        initializations.append(
            (
                hypothesis.confirmed.sum() / hypothesis.assigned.sum(),
                episodes,
                offset_fraction,
                hypothesis,
            )
        )
        if initializations[-1][0] > SUFFICIENT_CONFIRMED_FRACTION:
            break
    _, episodes, offset_fraction, hypothesis = max(initializations, key=itemgetter(0))
    for fraction in fractions:
        segments = _select_segments(priors, episodes, fraction, offset_fraction)
        hypothesis = _remap_segments(
            GridMap(lattice, priors, rates), priors, hypothesis, segments, rng
        )
        check_partial_map(hypothesis)
    return hypothesis


def _select_segments(
    priors: TransitionPriors, episodes: Sequence[range], fraction: float, offset_fraction: float
) -> list[range]:
    """Select ``fraction`` of the rows: prefixes if episodes have one start, else whole episodes."""
    if priors.shared_starts:
        return [rows[: max(int(fraction * len(rows)), MIN_SEGMENT_ROWS)] for rows in episodes]
    segments, remaining_rows = [], int(fraction * len(priors.symbols))
    for rows in episodes:
        skip = int(offset_fraction * max(len(rows) - remaining_rows, 0))
        segments += [rows[skip : skip + remaining_rows]] if remaining_rows > 0 else []
        remaining_rows -= len(rows)
    return segments


def _iterate_consensus(hypothesis: MapHypothesis) -> MapHypothesis:
    """Iterate consensus to convergence. The cost is not monotonic, so return the best iterate."""
    best = hypothesis
    for _ in range(MAX_CONSENSUS_ITERATIONS):
        if not _is_consensus_applicable(hypothesis):
            break
        previous, hypothesis = hypothesis, repair_by_consensus(hypothesis)
        best = min(best, hypothesis, key=lambda each: each.cost)
        if abs(hypothesis.cost - previous.cost) < COST_TOLERANCE_NATS:
            break
    return best


def _is_consensus_applicable(hypothesis: MapHypothesis) -> bool:
    affordable = hypothesis.size * len(hypothesis.poses) <= MAX_TRELLIS_ENTRIES
    return affordable and not (hypothesis.is_noise_free or hypothesis.priors.hidden_walls)


def _refine_by_remapping(hypothesis: MapHypothesis, rng: np.random.Generator) -> MapHypothesis:
    """Remap around the confirmed poses, so that each segment must match its own symbols."""
    priors = hypothesis.priors
    for _ in range(MAX_REMAP_ITERATIONS):
        if hypothesis.is_noise_free:
            break
        revised = _remap_segments(
            GridMap(hypothesis.lattice, priors, hypothesis.rates),
            priors,
            hypothesis,
            priors.episodes,
            rng,
        )
        gain = hypothesis.cost - revised.cost
        hypothesis = revised if gain > 0 else hypothesis
        if gain < COST_TOLERANCE_NATS:
            break
    return hypothesis


def _remap_segments(
    grid_map: GridMap,
    priors: TransitionPriors,
    hypothesis: MapHypothesis | None,
    segments: Sequence[range],
    rng: np.random.Generator,
) -> MapHypothesis:
    """Map ``segments`` on a grid map initialized with the poses that ``hypothesis`` confirmed."""
    lattice = grid_map.lattice
    if hypothesis:
        inherited = np.where(hypothesis.confirmed, hypothesis.poses, UNASSIGNED)
        grid_map.add_rows(range(len(inherited)), inherited.tolist())
    segments = [segments[index] for index in rng.permutation(len(segments))]
    starts = {rows: lattice.origin for rows in segments if rows[0] in priors.shared_starts}
    if hypothesis:
        known = (rows for rows in segments if hypothesis.confirmed[rows[:MIN_SEGMENT_ROWS]].all())
        starts = {rows: int(hypothesis.poses[rows[0]]) for rows in known} | starts
    if not starts and not grid_map.symbol_odds:
        starts = {segments[0]: lattice.origin}
    poses = run_mapping_pass(
        grid_map, list(starts.items()), [rows for rows in segments if rows not in starts]
    )
    if (poses == UNASSIGNED).all():  # No segment matched the confirmed poses.
        return _remap_segments(
            GridMap(lattice, priors, grid_map.rates), priors, None, segments, rng
        )
    return MapHypothesis(poses, lattice, priors)

"""Distinguish perceptual aliasing from dynamics that no lattice describes, without a map."""

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.errors import NoMapError
from subjmap_plugins.embeddings.lattice.lattice import Lattice
from subjmap_plugins.embeddings.lattice.symbols import compute_group_sums, measure_aliasing

MIN_ALIASING_FRACTION = 0.005
MAX_MARKOV_Z_SCORE = 3.0
PERMUTATION_COUNT = 20


def is_aliased(symbols: Array, transitions: Transitions) -> bool:
    """Whether a symbol and action have several successors, and the history tells them apart."""
    has_several_successors = measure_aliasing(symbols, transitions) > MIN_ALIASING_FRACTION
    return has_several_successors and not is_markov(symbols, transitions)


def is_markov(symbols: Array, transitions: Transitions) -> bool:
    """Whether the next symbol is independent of the last symbol change, given symbol and action.

    That holds if each state has its own symbol, however random the moves. The test statistic
    counts the pairs of transitions with equal history and outcome; its null distribution comes
    from permuting the outcomes of each symbol and action.
    """
    sources, targets = symbols[transitions.source], symbols[transitions.target]
    contexts = _encode_pairs(sources, transitions.codes)
    last_changes = np.maximum.accumulate(np.arange(len(sources)) * (sources != targets))
    histories = _encode_pairs(contexts, np.roll(contexts[last_changes], 1))
    order = np.argsort(contexts, kind="stable")
    contexts, histories, targets = contexts[order], histories[order], targets[order]
    weights, rng = 1 / compute_group_sums(histories), np.random.default_rng(0)

    def count_agreements(outcomes: Array) -> float:
        return float(weights @ compute_group_sums(histories * len(symbols) + outcomes))

    null_counts = [
        count_agreements(targets[np.argsort(contexts + rng.random(len(contexts)))])
        for _ in range(PERMUTATION_COUNT)
    ]
    excess = count_agreements(targets) - np.mean(null_counts)
    return bool(excess <= MAX_MARKOV_Z_SCORE * np.std(null_counts) + 1)


def check_symbol_graph(symbols: Array, transitions: Transitions, lattice: Lattice) -> None:
    """Raise ``NoMapError`` unless one pose per symbol explains the recurring symbol changes."""
    sources, targets = symbols[transitions.source], symbols[transitions.target]
    changes = np.column_stack([sources, transitions.codes, targets])[sources != targets]
    edges, counts = np.unique(changes, axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 1)]
    successors: dict[int, list[tuple[int, int, int]]] = {}
    for source, action, target, count in np.column_stack([edges, counts])[order].tolist():
        successors.setdefault(source, []).append((action, target, count))
    explained_count, poses = 0, dict.fromkeys(list(successors)[:1], lattice.origin)
    queue = list(poses)
    for source in queue:
        for action, target, count in successors.get(source, ()):
            pose = poses[source] + int(lattice.increments[action, poses[source] % lattice.headings])
            if target not in poses:
                poses[target] = pose
                queue.append(target)
            explained_count += count * (poses[target] == pose != poses[source])
    reached_count = sum(count for source in poses for *_, count in successors.get(source, ()))
    fraction = 1 - explained_count / reached_count if reached_count else 0.0
    if fraction > MIN_ALIASING_FRACTION:
        raise NoMapError(
            f"the observations show no perceptual aliasing, and {fraction:.1%} of the moves are "
            "not the lattice motion of their action (random moves, teleports, or state besides "
            "the pose); record more steps, or use another embedding"
        )


def _encode_pairs(first: Array, second: Array) -> Array:
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]

"""Adjust turns and zooms by the likelihood itself, which least squares only approximates."""

from collections.abc import Callable

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.pose_graph.motion_shifts import Fit, select_best_fit

MIN_IMPROVEMENT_NATS = 0.008
"""A smaller improvement does not justify replacing a least-squares estimate."""
SMALL_RATE_FRACTION = 0.12
MAX_ITERATIONS = 16
SHORTLIST_SIZE = 3


def search_line(fit_at: Callable[[float], Fit], start: Fit, step: float) -> Fit:
    """Ascend from ``start``, which is ``fit_at(0)``, and finish by parabolic interpolation."""
    step_index, fits = 0, [fit_at(-step), start, fit_at(step)]
    while (best := select_best_fit(fits)).gain > fits[1].gain and abs(step_index) < MAX_ITERATIONS:
        if best is fits[0]:
            step_index -= 1
            fits = [fit_at((step_index - 1) * step), *fits[:2]]
        else:
            step_index += 1
            fits = [*fits[1:], fit_at((step_index + 1) * step)]
    before, middle, after = (fit.gain for fit in fits)
    if middle > max(before, after):
        offset = (after - before) / (2 * (2 * middle - before - after))
        best = select_best_fit([best, fit_at((step_index + offset) * step)])
    return best if best.gain > start.gain + MIN_IMPROVEMENT_NATS else start


def prune_rates(fit_with: Callable[[Array], Fit], rates: Array) -> Fit:
    """Return the fit with small ``rates`` set to zero, unless that lowers the penalised gain."""
    small = np.abs(rates) < SMALL_RATE_FRACTION * np.abs(rates).max()
    full = fit_with(rates)
    return (
        select_best_fit([full, fit_with(np.where(small, 0, rates))]) if rates[small].any() else full
    )


def select_shortlist(trials: list[Fit]) -> list[Fit]:
    """Return the best trials on short loops, to be refitted on long ones."""
    return sorted(trials, key=lambda fit: -fit.gain)[:SHORTLIST_SIZE]

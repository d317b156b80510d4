"""Exact ARE on the scripts of Bowling (2005): maps, plans, localization, and speed beside cvxpy."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

import subjmap
from benchmarks.tables import Table, format_field, format_quantity, measure_cpu_time
from subjmap_plugins.embeddings.are import ActionRespectingEmbedding
from subjmap_plugins.embeddings.semidefinite.program import Program
from subjmap_plugins.embeddings.semidefinite.solvers import Cvxpy, InteriorPoint
from tests.support.exact_runs import ScriptedRun, evaluate_localization, evaluate_plans
from tests.support.worlds import PHOTOGRAPHS, SCRIPTS, photograph

TRUE_DIMS = {"line": 1, "turn": 2, "A": 2}
"""The scripts whose map has the true geometry."""
LOCALIZED_SCRIPTS = ("line", "A", "A with zoom")
PLAN_COUNT = 100
LOCALIZATION_RUN_COUNT = 20
PEER_TIMEOUT_SECONDS = 20


def run(quick: bool) -> Iterator[Table]:
    import cvxpy  # noqa: F401  (so that loading it is not counted against it)

    names = ["cat"] if quick else list(PHOTOGRAPHS)
    rows = []
    for script in ["turn", "A"] if quick else SCRIPTS:
        runs = [ScriptedRun(script, {"image": photograph(name)}) for name in names]
        rows.append([f"`{SCRIPTS[script]}`", *_measure_maps(runs), *_compare_solvers(runs[0])])
    yield Table(
        "Exact ARE",
        f"The noise-free scripts of Bowling (2005) in ImageBot, as means over {len(names)} "
        "photographs. R² is against the true position, or the heading's circle; `sde` is given the "
        f"true dimension. Of {PLAN_COUNT} plans between recorded poses, one arrives if it ends "
        f"within half a move of its goal, open-loop. {LOCALIZATION_RUN_COUNT} runs with action "
        "noise 0.1 are localized from an unknown start: the figure is the distance to the chosen "
        "recorded pose over that to the nearest, and Bowling reports 2.2, 4.1 and 11.5. The times "
        "are CPU seconds on the first photograph for the published program, which cvxpy gets "
        "unreduced, with the faster of Clarabel and SCS. The objectives are those of the default "
        "program.",
        [
            *("Script", "R², `are`", "R², `sde`", "Plans that arrive"),
            *("Localization, filter", "Localization, nearest image"),
            *("Seconds, subjmap", "Seconds, cvxpy", "Objectives differ by"),
        ],
        rows,
    )


def _measure_maps(runs: list[ScriptedRun]) -> list[str]:
    are, sde, arrived, *localization = np.mean([_measure_map(run) for run in runs], axis=0)
    fields = [f"{are:.3f}", f"{sde:.3f}", f"{arrived:.0%}", *map(format_field, localization)]
    return [field.replace("nan", "–") for field in fields]


def _measure_map(run: ScriptedRun) -> list[float]:
    fitted = subjmap.SubjectiveMap().fit(run.experience)
    scores = localization = [np.nan, np.nan]
    if run.script in TRUE_DIMS:
        peer = subjmap.SubjectiveMap(embedding="sde", dims=TRUE_DIMS[run.script], validate=False)
        scores = [run.compute_r2(fitted), run.compute_r2(peer.fit(run.experience))]
    if run.script in LOCALIZED_SCRIPTS:
        errors = evaluate_localization(run, [run.experience], LOCALIZATION_RUN_COUNT)
        localization = [errors.filter, errors.nearest_image]
    return [*scores, evaluate_plans(run, fitted, PLAN_COUNT).arrived, *localization]


def _compare_solvers(run: ScriptedRun) -> list[object]:
    inputs = (
        subjmap.SubjectiveMap().fit(run.experience).pipeline.features,
        run.experience.transitions,
    )
    published = ActionRespectingEmbedding(neighbours="slides").build_program(*inputs)
    _, own_seconds = measure_cpu_time(partial(InteriorPoint().solve, published))
    peer_seconds = PEER_TIMEOUT_SECONDS
    for solver in ("CLARABEL", "SCS"):
        _, seconds = measure_cpu_time(partial(_solve_with_cvxpy, published, solver, peer_seconds))
        peer_seconds = min(peer_seconds, seconds)

    program = ActionRespectingEmbedding().build_program(*inputs)
    reference = _solve_with_cvxpy(program, "CLARABEL", PEER_TIMEOUT_SECONDS)
    if np.isnan(reference):
        reference = _solve_with_cvxpy(program, "SCS", PEER_TIMEOUT_SECONDS)
    difference = abs(reference / InteriorPoint().solve(program).objective - 1)
    return [own_seconds, peer_seconds, format_quantity(100 * difference, "%")]


def _solve_with_cvxpy(program: Program, solver: str, timeout_seconds: float) -> float:
    """cvxpy's objective, or NaN if it reaches none."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return Cvxpy(solver, timeout_seconds).solve(program).objective
        except subjmap.NoMapError:
            return np.nan

"""Whether the default fit learns what actions do, for agents of many kinds."""

from collections.abc import Iterator

import numpy as np

import subjmap
from benchmarks.tables import Table, format_quantity
from tests.support import worlds
from tests.support.map_errors import position_error
from tests.support.motion_worlds import AGENTS, VIEW, Agent, measure_recovery, simulate

QUICK = (
    "unequal steps, one idle",
    "turning only",
    "one way, 40°",
    "car",
    "sliding and zooming",
    "continuous, two wheels",
)
REPEAT_PROBABILITIES = (0.5, 0.0, 0.7, 0.5)
"""For each photograph, the probability that the agent repeats its last action."""


def run(quick: bool) -> Iterator[Table]:
    runs = 1 if quick else len(REPEAT_PROBABILITIES)
    yield Table(
        "Learning what actions do",
        f"Each agent walks at random in a walled arena with a {VIEW} × {VIEW} camera, action "
        f"noise 0.1 and sensor noise 0.01. Figures are the worst of {runs} run(s), each on its own "
        "photograph. The kind of motion is right if the map has just the axes, heading and zoom "
        "that the agent has. Shifts and turns are compared with the truth by relative RMS error.",
        ["Agent", "Steps", "Right kind", "Shift error", "Turn error", "Position error, in steps"],
        [_build_row(name, AGENTS[name], runs) for name in (QUICK if quick else AGENTS)],
    )


def _build_row(name: str, agent: Agent, runs: int) -> list[object]:
    right, shifts, turns, errors = np.transpose(
        [_measure_errors(agent, seed) for seed in range(runs)]
    )
    turn = format_quantity(100 * turns.max(), "%") if agent.moves[:, 3].any() else ""
    kind = int(right.sum())
    return [name, agent.steps, kind, f"{shifts.max():.1%}", turn, f"{errors.max():.2f}"]


def _measure_errors(agent: Agent, seed: int) -> tuple[bool, float, float, float]:
    run = simulate(
        agent, seed, world=list(worlds.PHOTOGRAPHS)[seed], repeat=REPEAT_PROBABILITIES[seed]
    )
    try:
        fitted = subjmap.SubjectiveMap().fit(run.experience)
    except subjmap.NoMapError:
        return False, np.nan, np.nan, np.nan
    motions, error = fitted.embedded.motions, position_error(fitted.states, run.poses[:, :3])
    if motions is None:
        return False, np.nan, np.nan, error
    found = measure_recovery(agent, run, motions)
    return found.right_kind, found.shift_error, found.turn_error, error

"""How fast PPO learns moving goals from the subjective state, beside other inputs.

Finished runs are kept in benchmarks/.runs and reused; delete a file to measure it again.
"""

from collections.abc import Iterator
from statistics import mean

from benchmarks import ppo_runs
from benchmarks.ppo_runs import MIN_SUCCESS_RATE, TASKS, Run
from benchmarks.tables import Table, format_field, format_quantity

SEEDS = (0, 1, 2)
MAX_STEPS = {
    "sliding": {"subjective": 60_000, "pose": 60_000, "pca": 100_000, "raw": 250_000},
    "driving": {"subjective": 200_000, "pose": 200_000, "pca": 100_000, "raw": 100_000},
    "room": {"subjective": 200_000, "pose": 200_000, "pca": 100_000, "raw": 100_000},
    "grid": {"subjective": 60_000},
}
RATIOS = (("pose", "training_steps"), ("raw", "all_steps"), ("raw", "cpu_seconds"))
TITLES = {
    "sliding": "ImageBot, sliding",
    "driving": "ImageBot, driving",
    "room": "RangeRoom, sliding",
    "grid": "ImageBot, noise-free, `are` map",
}
INPUTS = {"subjective": "subjective state", "pose": "true pose", "pca": "PCA", "raw": "raw"}

Results = dict[str, dict[str, list[Run]]]


def run(quick: bool) -> Iterator[Table]:
    results = measure_quick_results() if quick else load_full_results()
    yield create_runs_table(results)
    yield create_ratio_table(results)


def load_full_results() -> Results:
    return {
        task: {
            source: [ppo_runs.load_run(task, source, seed, max_steps) for seed in SEEDS]
            for source, max_steps in limits.items()
        }
        for task, limits in MAX_STEPS.items()
    }


def measure_quick_results() -> Results:
    return {
        "sliding": {
            source: [
                ppo_runs.train_policy(TASKS["sliding"], source, 0, MAX_STEPS["sliding"][source])
            ]
            for source in ("subjective", "pose")
        }
    }


def create_runs_table(results: Results) -> Table:
    rows = [
        [
            TITLES[task],
            INPUTS[source],
            runs[0].mapping_steps,
            "; ".join(map(_format_run, runs)),
            mean(run.cpu_seconds for run in runs),
        ]
        for task, sources in results.items()
        for source, runs in sources.items()
    ]
    mlp_settings, cnn_settings = (
        ", ".join(f"{name}={value}" for name, value in settings.items())
        for settings in (ppo_runs.PPO_SETTINGS, ppo_runs.CNN_SETTINGS)
    )
    return Table(
        "PPO with a new goal each episode",
        "The arena is 16 steps wide, with action noise 0.1, sensor noise 0.01, a sparse reward, no "
        "shaping and 50 steps an episode. Driving turns by 45° and has 100 steps; the noise-free "
        f"arena is 10 steps wide. PPO runs {ppo_runs.ENV_COUNT} environments. Two to four sets of "
        "settings were tried for each input, two for the subjective state, and the best kept: "
        f"`{cnn_settings}` for images, and `{mlp_settings}` for the rest. The agent sees its own "
        "state beside the goal's. Raw images go to CnnPolicy as two channels; raw ranges and "
        f"the other inputs go to a 128 × 128 ReLU network. PCA keeps {ppo_runs.PCA_COMPONENTS} "
        f"components. A run stops when {MIN_SUCCESS_RATE:.0%} of the last "
        f"{ppo_runs.WINDOW_EPISODES} training episodes succeed, or at a step limit, shown as > "
        "with the success reached by then. Times are "
        "processor seconds on one thread, mapping included, which equal wall time on an idle "
        "machine.",
        ["Task", "Input", "Mapping steps", "Training steps to 90%, by seed", "Mean seconds"],
        rows,
    )


def _format_run(run: Run) -> str:
    steps = format_field(run.training_steps)
    return steps if run.succeeded else f"> {steps} ({run.success:.0%})"


def create_ratio_table(results: Results) -> Table:
    rows = []
    for task, sources in results.items():
        subjective_runs = sources["subjective"]
        row = [
            TITLES[task],
            format_quantity(100 * min(run.success for run in subjective_runs), "%"),
        ]
        for peer, measure in RATIOS:
            row.append(
                _format_ratio(subjective_runs, sources[peer], measure) if peer in sources else ""
            )
        rows.append(row)
    return Table(
        "The subjective state against the true pose and raw observations",
        "Ratios of the means over seeds in the table above. Against the true pose only training "
        "steps count; against raw observations mapping counts too. A ratio marked < has a peer "
        "that reached its step limit, so the true ratio is lower.",
        ["Task", "Worst success", "Steps / true pose's", "Steps / raw's", "Time / raw's"],
        rows,
    )


def _format_ratio(subjective_runs: list[Run], peer_runs: list[Run], measure: str) -> str:
    if not all(run.succeeded for run in subjective_runs):
        return "**not reached**"
    first, second = (
        mean(getattr(run, measure) for run in runs) for runs in (subjective_runs, peer_runs)
    )
    text = format_field(first / second)
    return text if all(run.succeeded for run in peer_runs) else f"< {text}"

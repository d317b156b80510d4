"""Describe a fitted subjective map."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from subjmap.components.embedded import Quality
from subjmap.components.pipeline import Pipeline
from subjmap.report.action_descriptions import NO_EFFECT, describe_actions, describe_mean_effects

EIGENVALUE_COUNT = 6


def collect_facts(pipeline: Pipeline, stage_names: Mapping[str, str]) -> dict[str, Any]:
    """Return the summary as JSON values."""
    embedded, spectrum = pipeline.embedded, pipeline.embedded.spectrum
    effects = _describe_effects(pipeline)
    return {
        "kind": "subjective",
        "observations": len(pipeline.states),
        "observation_shape": list(pipeline.observation_shape),
        "episodes": len(pipeline.transitions.starts),
        "dims": pipeline.states.shape[1],
        "stages": dict(stage_names),
        "actions": effects,
        "verified": embedded.quality.verified,
        "quality": embedded.quality.score,
        "estimated_error_steps": embedded.quality.error,
        "state_space": _describe_state_space(pipeline),
        "calibration_residual": pipeline.calibration and pipeline.calibration.residual,
        "advice": _give_advice(embedded.quality),
        "quality_reason": embedded.quality.reason,
        "revisits": None if embedded.revisits is None else len(embedded.revisits),
        "blocked_share": _compute_blocked_fraction(pipeline, effects),
        "spectrum_shares": (
            None if spectrum is None else (spectrum[:EIGENVALUE_COUNT] / spectrum.sum()).tolist()
        ),
        "details": embedded.details,
    }


def format_summary(facts: Mapping[str, Any]) -> str:
    quality = "" if facts["quality"] is None else f"{facts['quality']:.2f} out of 1"
    if not facts["verified"]:
        quality = f"{quality}, failed validation" if quality else "unverified"
    elif facts["estimated_error_steps"] is not None:
        quality += f", estimated error {facts['estimated_error_steps']:.2f} steps"
    lines = [
        f"Subjective map: {facts['observations']:,} observations in {facts['episodes']:,} "
        f"episode(s), {facts['dims']} dimension(s)",
        f"State: {facts['state_space']}",
        "Stages: " + ", ".join(f"{kind}={name}" for kind, name in facts["stages"].items()),
        f"Quality: {quality} ({facts['quality_reason']})",
        "Actions:",
        *(f"  {action}: {effect}" for action, effect in facts["actions"].items()),
    ]
    if facts["calibration_residual"] is not None:
        lines.append(f"Calibration residual: {facts['calibration_residual']:.3g} world units")
    if facts["revisits"] is not None:
        lines.append(f"Revisits: {facts['revisits']:,}")
    if facts["blocked_share"] is not None:
        lines.append(f"Blocked moves: {facts['blocked_share']:.1%}")
    if facts["spectrum_shares"] is not None:
        lines.append("Spectrum: " + ", ".join(f"{value:.1%}" for value in facts["spectrum_shares"]))
    for name, value in facts["details"].items():
        shown = f"{value:.3g}" if isinstance(value, float) else value
        lines.append(f"{name.replace('_', ' ').capitalize()}: {shown}")
    return "\n".join(lines)


def _describe_state_space(pipeline: Pipeline) -> str:
    space, momentum = pipeline.state_space, pipeline.embedded.details.get("momentum")
    if not space.velocity_count:
        return space.describe()
    return f"{space.describe()} with momentum" + ("" if momentum is None else f" {momentum:.2f}")


def _compute_blocked_fraction(pipeline: Pipeline, effects: Mapping[str, str]) -> float | None:
    """The fraction of moves that were blocked. An action with no effect is not a move."""
    blocked, labels = pipeline.embedded.blocked, pipeline.action_set.labels
    if blocked is not None and labels is not None:
        is_move = np.array([effects[str(label)] != NO_EFFECT for label in labels])
        blocked = blocked[is_move[pipeline.transitions.codes]]
    return None if blocked is None or not len(blocked) else float(np.mean(blocked))


def _give_advice(quality: Quality) -> str:
    if quality.score is None:
        return f"This map is unverified, so use it with care: {quality.reason}."
    if not quality.verified:
        return f"Do not rely on this map: {quality.reason}."
    accuracy = "" if quality.error is None else f", to about {max(quality.error, 0.1):.1f} steps"
    return f"This map can be used{accuracy}; more steps where it is sparse would improve it."


def _describe_effects(pipeline: Pipeline) -> dict[str, str]:
    if pipeline.embedded.motions is not None:
        return describe_actions(pipeline.embedded.motions, pipeline.action_set)
    return describe_mean_effects(pipeline)

"""Gymnasium wrappers for reinforcement learning on a map."""

from subjmap.wrappers.shaping import GoalShaping
from subjmap.wrappers.state import SubjectiveState

__all__ = ["GoalShaping", "SubjectiveState"]

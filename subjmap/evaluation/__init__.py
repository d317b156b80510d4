"""Validation of maps without ground truth, and metrics against it."""

"""Closed-loop navigation to a goal."""

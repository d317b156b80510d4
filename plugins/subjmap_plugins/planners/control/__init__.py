"""Policies for continuous dynamics, which the "feedback" planner chooses among."""

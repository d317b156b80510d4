"""Fit the stages of a subjective map, and select the first candidate that is valid."""

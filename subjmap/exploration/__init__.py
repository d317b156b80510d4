"""Exploration that seeks unvisited states, and maps what it finds."""

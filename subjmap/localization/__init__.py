"""State estimation on a fitted map."""

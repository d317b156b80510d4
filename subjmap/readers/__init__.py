"""Read recordings: one module for each format."""

"""State spaces, rigid motions, planar poses and grids."""

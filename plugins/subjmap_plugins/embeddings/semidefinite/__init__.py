"""The semidefinite program behind ``sde`` and ``are``: its neighbour rules and its solvers."""

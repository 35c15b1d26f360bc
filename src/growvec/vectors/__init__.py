"""Vector lookup, queries, scoring and vector files. This package never imports Numba."""

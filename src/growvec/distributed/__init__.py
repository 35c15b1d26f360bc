"""Data-parallel reading and training on a Ray cluster."""

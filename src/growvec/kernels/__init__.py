"""Numba code over plain arrays. `cpu` contains the training loop; all backends share the rest."""

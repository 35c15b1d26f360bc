"""Evaluation and semantic change reports. Numba is imported only to read a corpus."""

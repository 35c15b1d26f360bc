"""Peng et al., "Incrementally Learning the Hierarchical Softmax Function" (AAAI 2017)."""

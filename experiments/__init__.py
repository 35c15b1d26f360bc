"""Reproductions of the studies in two papers on incremental word2vec. See README.md."""

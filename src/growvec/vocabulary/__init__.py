"""The mapping from tokens to rows, and the counts of all tokens."""

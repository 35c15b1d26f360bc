"""File access, atomic replacement, and the model file format."""

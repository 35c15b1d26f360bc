"""Continued training of pretrained vectors, within their original vector space."""

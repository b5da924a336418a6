"""Bounds that recipes and flags share. Captioning need not load the schema for them."""

MOST_BEAMS = 250
MOST_LENGTH_PENALTY = 10
MOST_LENGTH = 10_000

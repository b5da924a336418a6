"""Ranks: how they start, meet and stop, and how a dead or hung one is found."""

"""Greedy decoding, sampling and beam search, over one protocol."""

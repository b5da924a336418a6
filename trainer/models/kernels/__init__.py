"""Faster forms of standard operations, tuned for a kind of processor."""

"""Bring a folder of shards up to date with changed input, and extract only what is new."""

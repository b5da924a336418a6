"""The inputs of a training: its shards, its text, its vocabulary and its batches."""

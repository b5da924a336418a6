"""From captions and pictures to tar shards, and from shards to ordered samples."""

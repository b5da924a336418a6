"""Read shards for training: their order, local and remote storage, and the cache."""

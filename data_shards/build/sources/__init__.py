"""Where the features of a shard come from: an extractor, or files that the user already has."""

"""What shards hold on disk: the manifest, the tar files and their records."""

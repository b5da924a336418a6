"""Making shards from captions and pictures or features. `writer` is the way in."""

"""What `paracap inspect` tells of captions and shards: figures, checksums, a page of samples."""

"""Turn captions and pictures into tar shards, and read those back as ordered samples."""

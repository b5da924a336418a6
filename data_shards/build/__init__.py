"""Make shards from captions and pictures or features. Callers use the functions of `writer`."""

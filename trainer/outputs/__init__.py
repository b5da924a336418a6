"""Writing the captions of many photos into tables, side files or a page for review."""

"""Bounds on what a caption file may hold. All lie far above real use."""

CAPTION_CHARACTERS = 10_000
NAME_CHARACTERS = 4_096
ROW_CHARACTERS = 1_000_000  # A table's row or Flickr8k's line.
SAMPLE_TEXT_BYTES = 10_000_000  # A side file, or a tar's .txt or .json member.
JSON_DEPTH = 100
PATTERN_FILES = 1_000_000

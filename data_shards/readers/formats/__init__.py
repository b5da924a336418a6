"""The readers of caption files, one file for each format."""

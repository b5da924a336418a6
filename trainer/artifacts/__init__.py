"""The model folder: where it is found, what it holds, and how it is read and written."""

"""The shared transformer. It knows nothing of data, recipes or ranks."""

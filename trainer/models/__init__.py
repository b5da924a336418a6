"""The shared transformer. This package needs torch alone."""

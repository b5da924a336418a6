"""Measuring a trained model: scores, comparisons, reports and word-region alignment."""

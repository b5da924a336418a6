"""Mirroring the folders of runs and studies into mlflow."""

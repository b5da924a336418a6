"""What a training writes down: its folder, metrics, previews and mlflow run."""

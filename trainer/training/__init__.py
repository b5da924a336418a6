"""The training loop and all around it. Only this package imports DeepSpeed and mlflow."""

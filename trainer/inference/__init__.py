"""Using a trained model. Nothing here loads DeepSpeed or mlflow."""

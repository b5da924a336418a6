"""What mlflow calls to run an exported model. Every model's MLmodel file names this module."""

from paracap.trainer.inference.serving import load_for_mlflow as _load_pyfunc

__all__ = ["_load_pyfunc"]

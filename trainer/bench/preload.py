"""Imported once by the process that ranks are forked from, so that they need not."""

import importlib
import os

from paracap.trainer.training.records.tracking.store import import_mlflow

os.dup2(2, 1)  # What a library prints must not end up in the command's report.
import_mlflow()
for name in (
    "paracap.trainer.training.train",
    "torch._dynamo",
    "alembic.command",
    "mlflow.store.tracking.sqlalchemy_store",
):
    importlib.import_module(name)

"""A place for the trainings of a benchmark, apart from the user's own runs."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from paracap.data_shards.common.environment import temporary_environment


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Work in a temporary folder, which has an mlflow store of its own."""
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        temporary_environment({"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}),
    ):
        yield Path(folder)

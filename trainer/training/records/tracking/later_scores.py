"""Adding to a run or a study in mlflow when no training is under way."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.scores import ScoreRecord, read_scores
from paracap.trainer.training.records.tracking.entries import send_scores
from paracap.trainer.training.records.tracking.receipts import Receipts
from paracap.trainer.training.records.tracking.store import (
    import_mlflow,
    open_client,
    sqlite_file,
    study_run,
    warn_of,
)

log = logging.getLogger(__name__)


def log_scores(run: RunFolder) -> None:
    """Send the scores in a run's folder to its mlflow run. This never makes a store or a run."""
    uri = ""
    try:
        receipts, uri = Receipts(run), import_mlflow().get_tracking_uri()
        if receipts.store and not os.environ.get("MLFLOW_TRACKING_URI"):
            uri = f"sqlite:///{receipts.store}"
        if not receipts.run_id or ((path := sqlite_file(uri)) and not path.exists()):
            log.warning(
                f"The scores are in {run.scores}, but the run's mlflow store was not found. Set "
                "MLFLOW_TRACKING_URI, and run the training's command again to send them."
            )
        else:
            send_scores(open_client(uri), receipts.run_id, read_scores(run))
    except Exception as error:  # Whatever is wrong with the store, the scores must be printed.
        warn_of(error, uri, run.scores)


def log_study(folder: Path, files: Sequence[Path], scores: Sequence[ScoreRecord] = ()) -> None:
    """Add the files and the scores to the parent of the study's runs."""
    uri = import_mlflow().get_tracking_uri()
    try:
        client = open_client(uri)
        run_id = study_run(client, folder)
        for path in files:
            client.log_artifact(run_id, str(path))
        send_scores(client, run_id, scores)
    except Exception as error:  # As in a training.
        warn_of(error, uri, folder)

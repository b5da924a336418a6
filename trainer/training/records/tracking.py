"""Mirroring a run's folder into one mlflow run, from a thread, so that no server delays a step."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from paracap.data_shards.common.errors import hide_url_secrets
from paracap.data_shards.common.files import PARTIAL, fingerprint, read_versioned, write_json
from paracap.trainer.training.records.run_folder import RunFolder

log = logging.getLogger(__name__)

FORMAT, VERSION = "paracap-tracking", 1
EXPERIMENT = "paracap"
SECONDS_BETWEEN_SENDS = 5
SECONDS_TO_FINISH = {"FINISHED": 120, "KILLED": 15, "FAILED": 15}
POINTS_IN_A_SEND = 1000  # mlflow would cut a longer list, perhaps within a line.
IDENTITY_TAG = "paracap.run"
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
_NOT_METRICS = ("stage", "step", "time")
_LOCAL_SCHEMES = ("", "file", "sqlite")  # A server on localhost may be a tunnel to a shared one.


def import_mlflow() -> Any:
    """Import mlflow with its telemetry off, short timeouts, and quiet logs."""
    if "DO_NOT_TRACK" not in os.environ:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    if _has_secrets(mlflow.get_tracking_uri()):  # It would print a link to each run that ends.
        os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    return mlflow


def _has_secrets(uri: str) -> bool:
    return "@" in uri or "?" in uri


def _create_store_atomically(mlflow: Any, uri: str) -> None:
    """Create a new SQLite store under a temporary name, and then link it into place.

    mlflow makes one in many steps, which a kill or a second job would break.
    """
    path = Path(uri.removeprefix("sqlite:///"))
    if not uri.startswith("sqlite:///") or "?" in uri or path.exists():
        return
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}{PARTIAL}").resolve()
    try:
        mlflow.MlflowClient(f"sqlite:///{temporary}").search_experiments()
        with suppress(OSError):  # Another job was first, or mlflow must make it after all.
            os.link(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _experiment(client: Any) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
    experiment = client.get_experiment_by_name(name)
    kind = {"mlflow.experimentKind": "custom_model_development"}
    return experiment.experiment_id if experiment else client.create_experiment(name, tags=kind)


def _study_run(client: Any, folder: Path) -> str:
    """Find or create the parent of a study's runs.

    The jobs of an array may each create one. All then take the first, and delete their own.
    """
    experiment, identity = _experiment(client), fingerprint(str(folder.resolve()))

    def found() -> list[str]:
        order = ["attributes.start_time", "attributes.run_id"]
        runs = client.search_runs(
            [experiment], f"tags.`{IDENTITY_TAG}` = '{identity}'", order_by=order
        )
        return [run.info.run_id for run in runs]

    if not found():
        made = client.create_run(experiment, None, {IDENTITY_TAG: identity}, folder.resolve().name)
        client.set_terminated(made.info.run_id)
        if found()[0] != made.info.run_id:
            client.delete_run(made.info.run_id)
    return found()[0]


def log_study(folder: Path, files: Sequence[Path]) -> None:
    """Add the files to the parent of the study's runs."""
    mlflow = import_mlflow()
    try:
        _create_store_atomically(mlflow, mlflow.get_tracking_uri())
        client = mlflow.MlflowClient()
        run_id = _study_run(client, folder)
        for path in files:
            client.log_artifact(run_id, str(path))
    except Exception as error:  # As in a training.
        _warn_of(error, mlflow.get_tracking_uri(), folder)


def _warn_of(error: BaseException, uri: str, folder: Path) -> None:
    cause = " ".join(hide_url_secrets(str(error)).split())[:300]
    if _has_secrets(uri):  # Libraries quote any part of it, and in any encoding.
        root = error
        while earlier := root.__cause__ or root.__context__:
            root = earlier
        kinds = " from ".join(dict.fromkeys(type(one).__name__ for one in (error, root)))
        cause = f"{kinds}; the message is left out, since it may show the tracking URI's secrets"
    log.warning(f"Cannot log to mlflow ({cause}). All is kept in {folder}.")


class Tracker:
    """Sends a run's parameters, metrics and files to mlflow until it is closed.

    `parameters` never change within a run, while `tags` may on a resume. The samples hold the
    user's photos and captions, so with `send_samples` at None only a local store gets them.
    """

    def __init__(
        self,
        run: RunFolder,
        parameters: dict[str, Any],
        tags: dict[str, Any],
        study: Path | None,
        send_samples: bool | None = None,
    ) -> None:
        self._mlflow = import_mlflow()
        self._run, self._parameters, self._tags = run, parameters, tags
        self._study, self._send_samples = study, send_samples
        self._path = run.path / "mlflow.json"
        self._uri = self._mlflow.get_tracking_uri()
        self._sent: dict[str, Any] = {"identity": None, "run_id": None, "files": []}
        if self._path.exists():
            self._sent = read_versioned(self._path, FORMAT, VERSION, "Delete it.")
        self._client: Any = None
        self._step = 0  # The store's last, which only the store can tell after a kill.
        self._failing = False
        self._ending: tuple[str, dict[str, float]] = ("FAILED", {})
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def close(self, status: str, scores: dict[str, float]) -> None:
        """Send what is left. `status` is mlflow's: FINISHED, KILLED or FAILED."""
        self._ending = status, scores
        self._closing.set()
        self._thread.join(SECONDS_TO_FINISH[status])
        if self._thread.is_alive() or self._failing:
            log.warning("mlflow is not up to date. Run the same command again to send the rest.")

    def _work(self) -> None:
        self._attempt()
        while not self._closing.wait(SECONDS_BETWEEN_SENDS):
            self._attempt()
        self._attempt(*self._ending)

    def _attempt(self, status: str | None = None, scores: dict[str, float] | None = None) -> None:
        try:
            self._client = self._client or self._connect()
            self._send_progress()
            if status == "FINISHED":
                self._send_results(scores or {})
            if status:
                self._client.set_terminated(self._sent["run_id"], status)
        except Exception as error:  # Whatever is wrong with the store, the training must go on.
            if not self._failing:
                _warn_of(error, self._uri, self._run.path)
            self._failing, self._client = True, None  # A send may have arrived all the same.
        else:
            self._failing = False

    def _remember(self, **entries: Any) -> None:
        self._sent |= entries
        write_json(self._path, {"format": FORMAT, "version": VERSION, **self._sent})

    def _connect(self) -> Any:
        _create_store_atomically(self._mlflow, self._uri)
        entities, client = self._mlflow.entities, self._mlflow.MlflowClient(self._uri)
        run_id = self._find_run(client)
        steps = [point.step for point in client.get_metric_history(run_id, "epoch")]
        files = self._sent["files"] if run_id == self._sent["run_id"] else []
        self._remember(run_id=run_id, files=files)
        self._step = max(steps, default=0)
        if self._send_samples is None:
            places = self._uri, client.get_run(run_id).info.artifact_uri
            self._send_samples = all(urlsplit(uri).scheme in _LOCAL_SCHEMES for uri in places)
            if not self._send_samples:
                log.info(
                    f"Sample photos and captions stay in {self._run.samples}. To send them to "
                    "mlflow's server, add --set running.track_samples=true"
                )
        client.log_batch(
            run_id,
            params=[entities.Param(key, str(value)) for key, value in self._parameters.items()],
            tags=[entities.RunTag(key, str(value)) for key, value in self._tags.items()],
        )
        client.update_run(run_id, status="RUNNING")
        return client

    def _find_run(self, client: Any) -> str:
        """Find or create the mlflow run by a tag that is stored first, so no kill can orphan it."""
        if self._sent["identity"] is None:
            self._remember(identity=uuid.uuid4().hex)
        experiment, identity = _experiment(client), self._sent["identity"]
        for run in client.search_runs([experiment], f"tags.`{IDENTITY_TAG}` = '{identity}'"):
            if all(run.data.params.get(k, str(v)) == str(v) for k, v in self._parameters.items()):
                return run.info.run_id
        label = self._run.path.resolve().name
        parent = {"mlflow.parentRunId": _study_run(client, self._study)} if self._study else {}
        tags = {IDENTITY_TAG: identity, **parent}
        return client.create_run(experiment, tags=tags, run_name=label).info.run_id

    def _send_progress(self) -> None:
        lines = self._run.metric_lines(after=self._step)
        at_once = POINTS_IN_A_SEND // max(map(len, lines), default=1)
        for start in range(0, len(lines), at_once):
            some = lines[start : start + at_once]
            points = [
                self._mlflow.entities.Metric(key, value, int(line["time"] * 1000), line["step"])
                for line in some
                for key, value in line.items()
                if key not in _NOT_METRICS
            ]
            self._client.log_batch(self._sent["run_id"], metrics=points)
            self._step = some[-1]["step"]
        self._send_file(self._run.recipe, None)
        for path in sorted(self._run.samples.glob("*")):
            if self._send_samples and path.suffix != PARTIAL:
                self._send_file(path, "samples")

    def _send_file(self, path: Path, folder: str | None) -> None:
        if path.name not in self._sent["files"]:
            self._client.log_artifact(self._sent["run_id"], str(path), folder)
            self._remember(files=[*self._sent["files"], path.name])

    def _send_results(self, scores: dict[str, float]) -> None:
        run_id, now = self._sent["run_id"], int(time.time() * 1000)
        logged = self._client.get_run(run_id).data.metrics
        metric, step = self._mlflow.entities.Metric, self._step
        points = [
            metric(key, value, now, step) for key, value in scores.items() if key not in logged
        ]
        self._client.log_batch(run_id, metrics=points)
        if "model" not in self._sent["files"]:
            self._client.log_artifacts(run_id, str(self._run.model), "model")
            self._remember(files=[*self._sent["files"], "model"])

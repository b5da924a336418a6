"""Mirrors a run's folder into one mlflow run, from a thread, so that no server holds a step up."""

import logging
import os
import threading
import time
from pathlib import Path
from typing import Any

from data_shards.files import PARTIAL, read_versioned, write_json
from trainer.training.run_folder import RunFolder

log = logging.getLogger(__name__)

FORMAT, VERSION = "paracap-tracking", 1
EXPERIMENT = "paracap"
SECONDS_BETWEEN_SENDS = 5
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
_NOT_METRICS = ("stage", "step", "time")


def _import_mlflow() -> Any:
    if "DO_NOT_TRACK" not in os.environ:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mlflow


class Tracker:
    def __init__(self, run: RunFolder, parameters: dict[str, Any], tags: dict[str, Any]) -> None:
        """`parameters` never change within a run; `tags` may, on a resume."""
        self._mlflow = _import_mlflow()
        self._run, self._parameters, self._tags = run, parameters, tags
        self._path = run.path / "mlflow.json"
        self._uri = self._mlflow.get_tracking_uri()
        self._sent: dict[str, Any] = {"run_id": None, "step": 0, "files": []}
        if self._path.exists():
            self._sent = read_versioned(self._path, FORMAT, VERSION, "Delete it.")
        self._client: Any = None
        self._failing = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def close(self, status: str, scores: dict[str, float]) -> None:
        """Send what is left. `status` is mlflow's: FINISHED, KILLED or FAILED."""
        self._closing.set()
        self._thread.join()
        if not self._attempt(status, scores):
            log.warning("mlflow is not up to date. Run the same command again to send the rest.")

    def _work(self) -> None:
        self._attempt()
        while not self._closing.wait(SECONDS_BETWEEN_SENDS):
            self._attempt()

    def _attempt(self, status: str | None = None, scores: dict[str, float] | None = None) -> bool:
        try:
            self._client = self._client or self._connect()
            self._send_progress()
            if status == "FINISHED":
                self._send_results(scores or {})
            if status:
                self._client.set_terminated(self._sent["run_id"], status)
        except Exception as error:  # Whatever ails the store, the training must go on.
            if not self._failing:
                cause = " ".join(str(error).split())[:300]
                log.warning(f"Cannot log to mlflow ({cause}). All is kept in {self._run.path}.")
            self._failing = True
        else:
            self._failing = False
        return not self._failing

    def _remember(self, **entries: Any) -> None:
        self._sent |= entries
        write_json(self._path, {"format": FORMAT, "version": VERSION, **self._sent})

    def _connect(self) -> Any:
        entities, client = self._mlflow.entities, self._mlflow.MlflowClient(self._uri)
        if not self._has_our_run(client):
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
            experiment = client.get_experiment_by_name(name)
            kind = {"mlflow.experimentKind": "custom_model_development"}
            number = (
                experiment.experiment_id
                if experiment
                else client.create_experiment(name, tags=kind)
            )
            created = client.create_run(number, run_name=self._run.path.resolve().name)
            self._remember(run_id=created.info.run_id, step=0, files=[])
        run_id = self._sent["run_id"]
        client.log_batch(
            run_id,
            params=[entities.Param(key, str(value)) for key, value in self._parameters.items()],
            tags=[entities.RunTag(key, str(value)) for key, value in self._tags.items()],
        )
        client.update_run(run_id, status="RUNNING")
        return client

    def _has_our_run(self, client: Any) -> bool:
        if self._sent["run_id"] is None:
            return False
        try:
            run = client.get_run(self._sent["run_id"])
        except self._mlflow.MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return False
            raise
        same = all(run.data.params.get(k, str(v)) == str(v) for k, v in self._parameters.items())
        return same and run.info.lifecycle_stage == "active"

    def _send_progress(self) -> None:
        metric = self._mlflow.entities.Metric
        if lines := self._run.metric_lines(after=self._sent["step"]):
            points = [
                metric(key, value, int(line["time"] * 1000), line["step"])
                for line in lines
                for key, value in line.items()
                if key not in _NOT_METRICS
            ]
            self._client.log_batch(self._sent["run_id"], metrics=points)
            self._remember(step=lines[-1]["step"])
        self._send_file(self._run.recipe, None)
        for path in sorted(self._run.samples.glob("*")):
            if path.suffix != PARTIAL:
                self._send_file(path, "samples")

    def _send_file(self, path: Path, folder: str | None) -> None:
        if path.name not in self._sent["files"]:
            self._client.log_artifact(self._sent["run_id"], str(path), folder)
            self._remember(files=[*self._sent["files"], path.name])

    def _send_results(self, scores: dict[str, float]) -> None:
        run_id, now = self._sent["run_id"], int(time.time() * 1000)
        logged = self._client.get_run(run_id).data.metrics
        metric, step = self._mlflow.entities.Metric, self._sent["step"]
        points = [
            metric(key, value, now, step) for key, value in scores.items() if key not in logged
        ]
        self._client.log_batch(run_id, metrics=points)
        if "model" not in self._sent["files"]:
            self._client.log_artifacts(run_id, str(self._run.model), "model")
            self._remember(files=[*self._sent["files"], "model"])

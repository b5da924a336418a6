"""Mirroring a run's folder into one mlflow run, from a thread, so that no server delays a step."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from paracap.data_shards.common.files import PARTIAL
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.scores import read_scores
from paracap.trainer.training.records.tracking import entries, store
from paracap.trainer.training.records.tracking.receipts import Receipts

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SENDS = 5
SECONDS_BETWEEN_CONSOLE_LOGS = 60  # The whole file is sent each time.
SECONDS_TO_FINISH = {"FINISHED": 120, "KILLED": 15, "FAILED": 15}
POINTS_IN_A_SEND = 1000  # mlflow would cut a longer list, perhaps within a line.
_LOCAL_SCHEMES = ("", "file", "sqlite")  # A server on localhost may be a tunnel to a shared one.


@dataclass(frozen=True)
class RunDescription:
    parameters: Mapping[str, Any] = field(default_factory=dict)  # They never change in a run.
    tags: Mapping[str, Any] = field(default_factory=dict)  # They may, when it resumes.
    stages: Sequence[str] = ()
    study: Path | None = None
    continuation: int = 0  # How often it has been lengthened. Each time it gets a new mlflow run.


class Tracker:
    """Sends a run's parameters, metrics and files to mlflow until it is closed.

    The samples hold the user's photos and captions, so with `send_samples` at None only a local
    store gets them.
    """

    def __init__(
        self, run: RunFolder, description: RunDescription, send_samples: bool | None = None
    ) -> None:
        self._mlflow = store.import_mlflow()
        self._run, self._description, self._send_samples = run, description, send_samples
        self._uri, self._sent = self._mlflow.get_tracking_uri(), Receipts(run)
        launches = run.launches.read_text().splitlines() if run.launches.exists() else []
        self._launch = json.loads(launches[-1]) if launches else None
        self._launch_is_sent = False
        self._client: Any = None
        self._system_monitor: Any = None
        self._run_id = ""
        self._step = 0  # The store's last, which only the store can tell after a kill.
        self._console_due = 0.0
        self._failing, self._status = False, "FAILED"
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def close(self, status: str) -> None:
        """Send what is left. `status` is mlflow's: FINISHED, KILLED or FAILED."""
        self._status = status
        self._closing.set()
        self._thread.join(SECONDS_TO_FINISH[status])
        if self._thread.is_alive() or self._failing:
            log.warning("mlflow is not up to date. Run the same command again to send the rest.")

    def _work(self) -> None:
        self._attempt()
        while not self._closing.wait(SECONDS_BETWEEN_SENDS):
            self._attempt()
        self._attempt(self._status)

    def _attempt(self, status: str | None = None) -> None:
        try:
            self._client = self._client or self._connect()
            self._send_metrics()
            try:  # Files come last, since their store may be out of reach while mlflow is not.
                if status == "FINISHED":
                    self._send_scores()
                self._send_files(status)
            finally:
                if status:
                    self._stop_system_monitor()
                    self._client.set_terminated(self._run_id, status)
        except Exception as error:  # Whatever is wrong with the store, the training must go on.
            if not self._failing:
                store.warn_of(error, self._uri, self._run.path)
            self._failing, self._client = True, None  # A send may have arrived all the same.
        else:
            self._failing = False

    def _connect(self) -> Any:
        client, sent = store.open_client(self._uri), self._sent
        self._run_id = run_id = self._find_run(client)
        path = store.sqlite_file(self._uri)
        sent.files = sent.files if run_id == sent.run_id else []
        sent.run_id, sent.store = run_id, str(path) if path else None
        sent.save()
        self._step = entries.last_step(client, run_id)
        if self._send_samples is None:
            places = self._uri, client.get_run(run_id).info.artifact_uri
            self._send_samples = all(urlsplit(uri).scheme in _LOCAL_SCHEMES for uri in places)
            if not self._send_samples:
                log.info(
                    f"Sample photos and captions stay in {self._run.samples}. To send them to "
                    "mlflow's server, add --set running.track_samples=true"
                )
        parameter, parameters = self._mlflow.entities.Param, self._description.parameters
        client.log_batch(run_id, params=[parameter(k, str(v)) for k, v in parameters.items()])
        if self._launch:
            entries.send_launch(client, run_id, self._launch)
        entries.send_tags(client, run_id, self._description.tags)
        client.update_run(run_id, status="RUNNING")
        self._start_system_monitor()
        return client

    def _find_run(self, client: Any) -> str:
        """Find or create the mlflow run by a tag that is stored first, so no kill can orphan it."""
        described, sent = self._description, self._sent
        if sent.identity is None:
            sent.identity = uuid.uuid4().hex
            sent.save()
        identity = sent.identity + f"-{described.continuation}" * bool(described.continuation)
        tags, wanted = {store.IDENTITY_TAG: identity}, described.parameters

        def fits(run: Any) -> bool:
            same = all(run.data.params.get(k, str(v)) == str(v) for k, v in wanted.items())
            return same and run.data.tags.get(store.IDENTITY_TAG, identity) == identity

        if given := None if described.study else store.given_run():
            if fits(run := client.get_run(given)):
                entries.send_tags(client, given, tags)
                return given
            experiment, tags["mlflow.parentRunId"] = run.info.experiment_id, given
        else:
            experiment = store.experiment_id(client)
        for run in filter(fits, store.runs_of(client, experiment, identity)):
            return run.info.run_id
        if described.continuation and sent.run_id:
            tags["continues"] = sent.run_id
        if described.study:
            tags["mlflow.parentRunId"] = store.study_run(client, described.study)
        return store.create_run(client, experiment, self._run.path, tags)

    def _start_system_monitor(self) -> None:
        from mlflow.environment_variables import MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING

        if MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING.get():
            from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

            self._stop_system_monitor()  # It gives up at the store's first failure.
            monitor = SystemMetricsMonitor(
                self._run_id, resume_logging=True, tracking_uri=self._uri
            )
            monitor.start()
            self._system_monitor = monitor

    def _stop_system_monitor(self) -> None:
        if self._system_monitor:
            self._system_monitor.finish()
            self._system_monitor = None

    def _send_metrics(self) -> None:
        lines = self._run.metric_lines(after=self._step)
        points = [entries.points_of(line, self._description.stages) for line in lines]
        at_once = max(POINTS_IN_A_SEND // max(map(len, points), default=1), 1)
        for start in range(0, len(lines), at_once):
            some = [point for line in points[start : start + at_once] for point in line]
            self._client.log_batch(self._run_id, metrics=some)
            self._step = some[-1].step

    def _send_scores(self) -> None:
        if entries.MODEL_NAME not in self._sent.files:
            entries.begin_model(self._client, self._run_id, self._step)
        entries.send_scores(self._client, self._run_id, read_scores(self._run))

    def _send_files(self, status: str | None) -> None:
        client, run_id = self._client, self._run_id
        self._send_once(self._run.recipe, None)
        if self._launch and not self._launch_is_sent:
            client.log_artifact(run_id, str(self._run.launches))
            config = self._launch["deepspeed_config"]["content"]
            client.log_dict(run_id, config, "deepspeed_config.json")
            self._launch_is_sent = True
        for path in sorted(self._run.samples.glob("*")):
            if self._send_samples and path.suffix != PARTIAL:
                self._send_once(path, "samples")
        if (status or time.monotonic() >= self._console_due) and self._run.console.exists():
            client.log_artifact(run_id, str(self._run.console))
            self._console_due = time.monotonic() + SECONDS_BETWEEN_CONSOLE_LOGS
        if status == "FINISHED" and entries.MODEL_NAME not in self._sent.files:
            model = entries.begin_model(client, run_id, self._step)
            client.log_model_artifacts(model, str(self._run.model))
            client.finalize_logged_model(model, "READY")
            self._sent.note_file(entries.MODEL_NAME)

    def _send_once(self, path: Path, folder: str | None) -> None:
        if path.name not in self._sent.files:
            self._client.log_artifact(self._run_id, str(path), folder)
            self._sent.note_file(path.name)

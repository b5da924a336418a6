"""What becomes of a run's metrics, launches, scores and model in mlflow."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from paracap.trainer.training.records.meter import MACHINE_METRICS
from paracap.trainer.training.records.scores import ScoreRecord, metric_name
from paracap.trainer.training.records.tracking.store import import_mlflow

MODEL_NAME = "model"
_NOT_METRICS = ("stage", "step", "time")
_NOT_BY_STAGE = ("epoch", "learning_rate", "skipped_steps", *MACHINE_METRICS)


def points_of(line: Mapping[str, Any], stages: Sequence[str]) -> list[Any]:
    """Each loss and score also gets a curve of its stage alone, whose number sorts it first."""
    values = {key: value for key, value in line.items() if key not in _NOT_METRICS}
    if line.get("stage") in stages:
        number = stages.index(line["stage"]) + 1
        prefix = f"{number:02d}-{metric_name(line['stage'])}"
        own = {f"{prefix}/{key}": one for key, one in values.items() if key not in _NOT_BY_STAGE}
        values |= own | {"stage": number}
    metric, time = import_mlflow().entities.Metric, int(line["time"] * 1000)
    return [metric(key, value, time, line["step"]) for key, value in values.items()]


def last_step(client: Any, run_id: str) -> int:
    return max((point.step for point in client.get_metric_history(run_id, "epoch")), default=0)


def send_tags(client: Any, run_id: str, tags: Mapping[str, Any]) -> None:
    tag = import_mlflow().entities.RunTag
    client.log_batch(run_id, tags=[tag(key, str(value)) for key, value in tags.items()])


def send_launch(client: Any, run_id: str, launch: Mapping[str, Any]) -> None:
    ranks: dict[str, int] = {}
    for one in launch["hardware"]:
        kind = f"{one['device']} ({one['memory_gb']:g} GB, {one['threads']} thread(s))"
        ranks[kind] = ranks.get(kind, 0) + one["ranks"]
    tags = {
        "ranks": launch["ranks"],
        "ZeRO": launch["zero"],
        "precision": launch["precision"],
        "hardware": ", ".join(f"{count} x {kind}" for kind, count in ranks.items()),
        "nodes": len({one["host"] for one in launch["hardware"]}),
        "deepspeed_config": Path(launch["deepspeed_config"]["file"]).name,
        "accumulation": ", ".join(f"{name}: {n}" for name, n in launch["accumulation"].items()),
    }
    tags |= {f"version.{name}": value for name, value in launch["versions"].items()}
    tags |= {f"slurm.{name}": value for name, value in launch["slurm"].items()}
    send_tags(client, run_id, tags)
    client.log_inputs(run_id, list(_datasets(launch)))


def _datasets(launch: Mapping[str, Any]) -> Iterator[Any]:
    entities = import_mlflow().entities
    for flag, context in (("data", "training"), ("text", "text")):
        for one in launch[flag]:
            place = one["place"]
            name = "/".join(place.rstrip("/").split("/")[-2:])
            kind, key = ("http", "url") if "://" in place else ("local", "uri")
            source, sizes = json.dumps({key: place}), one["samples"]
            profile = json.dumps({"num_rows": sum(sizes.values()), **sizes})
            dataset = entities.Dataset(name, one["fingerprint"][:32], kind, source, None, profile)
            yield entities.DatasetInput(
                dataset, [entities.InputTag("mlflow.data.context", context)]
            )


def send_scores(client: Any, run_id: str, records: Sequence[ScoreRecord]) -> None:
    """Send the scores that the run lacks, at its last step. Tags say how they came about."""
    run, metric = client.get_run(run_id), import_mlflow().entities.Metric
    step, model = last_step(client, run_id), _model_of(run)
    for record in records:
        values = {f"{record.name}/{key}": value for key, value in record.scores.items()}
        time, owner = int(record.time * 1000), model if record.of_export else None
        points = [
            metric(key, value, time, step, model_id=owner)
            for key, value in values.items()
            if run.data.metrics.get(key) != value
        ]
        tags = {f"{record.name}/decoding": record.decoding, f"{record.name}/about": record.about}
        if points or not tags.items() <= run.data.tags.items():
            send_tags(client, run_id, tags)
            client.log_batch(run_id, metrics=points)


def _model_of(run: Any) -> str | None:
    return next((one.model_id for one in run.outputs.model_outputs), None) if run.outputs else None


def begin_model(client: Any, run_id: str, step: int) -> str:
    """Return the id of the run's logged model, which is made here if it has none."""
    if known := _model_of(run := client.get_run(run_id)):
        return known
    model = client.create_logged_model(run.info.experiment_id, MODEL_NAME, run_id).model_id
    client.log_outputs(run_id, [import_mlflow().entities.LoggedModelOutput(model, step)])
    return model

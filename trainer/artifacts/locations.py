"""Where a run keeps its models, and what a model's config.json says. No torch is needed."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import read_versioned
from paracap.data_shards.load.storage import Place, parse_place
from paracap.trainer.artifacts.hub_models import download_model, is_hub_name

log = logging.getLogger(__name__)

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
FORMAT, VERSION = "paracap-model", 1
RUN_RECORD = "run.json"
RUN_FORMAT, RUN_VERSION = "paracap-run", 1
SCENES = "scenes"
FINAL_MODEL = "model"
STAGE_MODELS = "stages"
PARAPHRASER = "paraphraser"


def read_config(folder: Path) -> dict[str, Any]:
    fix = "Name a model folder, or a run that `paracap train` made."
    return read_versioned(folder / CONFIG, FORMAT, VERSION, fix)


def read_run(folder: Path) -> dict[str, Any]:
    fix = "Name a run that `paracap train` made, or a new folder for one."
    return read_versioned(folder / RUN_RECORD, RUN_FORMAT, RUN_VERSION, fix)


def data_of_run(path: Path) -> Place:
    if not (path / RUN_RECORD).is_file():
        raise UserError(f"{path} is no run, and so names no data. Give --data.")
    given = read_run(path)["inputs"]["data"]
    return parse_place(given[0][0]) if given else path / SCENES / "shards"


def stage_folder(run: Path, number: int, name: str) -> Path:
    return run / STAGE_MODELS / f"{number + 1:02d}-{name}"


def whole_checkpoints(folder: Path, prefix: str = "stage") -> list[Path]:
    """List the checkpoints, oldest first. One that is being written or deleted has a suffix."""
    return sorted(folder.glob(f"{prefix}*[0-9]"))


def can_do(trained: Collection[str], task: str) -> bool:
    return task in trained or (task == "caption" and "self_critical" in trained)


def is_model_or_run(path: Path) -> bool:
    return (path / CONFIG).is_file() or (path / RUN_RECORD).is_file()


def find_model(path: Path, task: str | None) -> Path:
    """The model in a MODEL or RUN folder that was last trained on `task`, or on any."""
    if is_hub_name(path):
        path = download_model(str(path))
    if (path / FINAL_MODEL / CONFIG).is_file():
        path = path / FINAL_MODEL
    unfinished = (path / RUN_RECORD).is_file()
    if unfinished:
        configs = sorted(path.glob(f"{STAGE_MODELS}/*/{CONFIG}"), reverse=True)
        folders = [config.parent for config in configs]
    else:
        folders = [path, path / PARAPHRASER] if (path / PARAPHRASER).is_dir() else [path]
    for folder in folders:
        trained = read_config(folder).get("tasks", ())
        if task is None or can_do(trained, task):
            if unfinished:
                log.warning(f"{path} is unfinished, so its best model so far is used: {folder}")
            return folder
    if unfinished:
        raise UserError(
            f"{path} has no {task or 'trained'} model yet. Let its training go on first."
        )
    raise UserError(f"{path} was not trained on the {task} task. Train a recipe that has it.")

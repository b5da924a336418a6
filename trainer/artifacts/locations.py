"""Where a run keeps its models, and what a model's config.json says. No torch is needed."""

import json
import logging
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import PARTIAL, read_versioned
from paracap.data_shards.extractors.vision_language.families import family_of
from paracap.data_shards.format.manifest import MANIFEST
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place, parse_place
from paracap.trainer.artifacts.hub_models import download_model, is_hub_name

log = logging.getLogger(__name__)

CONFIG = "config.json"
OWN_CONFIG = "paracap.json"  # Ours, in a folder whose config.json is transformers'.
WEIGHTS = "model.safetensors"
FORMAT, VERSION = "paracap-model", 2
RUN_RECORD = "run.json"
RUN_FORMAT, RUN_VERSION = "paracap-run", 2
SCENES = "scenes"
OWN_SHARDS = "data"  # In a run that was given a caption file.
OWN_TEXT = "text"  # The same for a file of --text.
FINAL_MODEL = "model"
STAGE_MODELS = "stages"
CHECKPOINTS = "checkpoints"
_MODEL_FOLDERS = re.compile(rf"{FINAL_MODEL}(-step\d+)?|{STAGE_MODELS}|{CHECKPOINTS}")


# What is assumed of a vision-language model that Paracap has not trained.
_UNTRAINED = {
    "format": FORMAT,
    "version": VERSION,
    "kind": "pretrained",
    "architecture": {},
    "extractor": None,
    "decoding": {"beam": 3, "length_penalty": 1.0, "max_length": 64},
    "tasks": [],
    "abilities": ["caption", "paraphrase"],
    "parts": [],
    "constraint": None,
    "training": {},
}


def _transformers_config(folder: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, TypeError):
        if "model_type" in (config := dict(json.loads((folder / CONFIG).read_bytes()))):
            return config
    return None


def read_config(folder: Path) -> dict[str, Any]:
    """Return Paracap's record of a model. `parts` names the weights that it stores in our form."""
    if FINAL_MODEL + PARTIAL in folder.resolve().parts[-2:]:
        raise UserError(f"{folder} is an unfinished export. Run its training's command again.")
    path, fix = folder / OWN_CONFIG, "Name a model folder, or a run that `paracap train` made."
    if not path.exists():
        if foreign := _transformers_config(folder):
            family_of(foreign, folder)
            return dict(_UNTRAINED)
        path = folder / CONFIG
        if not path.exists() and folder.resolve().parent.name == CHECKPOINTS:
            fix = "A run deletes its older checkpoints. `paracap inspect RUN` lists those it has."
            if folder.exists():
                fix = "A checkpoint of Paracap 0.1.0 can only resume its run. Name the run instead."
    config = read_versioned(path, FORMAT, VERSION, fix)
    config.setdefault("kind", "shared")
    if config["version"] == 1:  # It listed only the tasks, of which there were four.
        tasks = map(str, config.get("tasks") or ())
        config["abilities"] = sorted({name.replace("self_critical", "caption") for name in tasks})
    return config


def read_run(folder: Path) -> dict[str, Any]:
    fix = "Name a run that `paracap train` made, or a new folder for one."
    record = read_versioned(folder / RUN_RECORD, RUN_FORMAT, RUN_VERSION, fix)
    if record["version"] == 1:
        record["text_stats"] = record.pop("survey", None)
    return record


def run_of(folder: Path) -> Path | None:
    """Find the run that a folder is, or that it is a model of."""
    folder = folder.resolve()
    models = (one for one in (folder, folder.parent) if _MODEL_FOLDERS.fullmatch(one.name))
    for run in (folder, *(one.parent for one in models)):
        with suppress(OSError):  # Other programs also write files of that name.
            if RUN_FORMAT.encode() in (run / RUN_RECORD).read_bytes():
                return run
    return None


def data_of_run(path: Path) -> Place:
    """Return the place of the shards that a run was trained on, if they are still the same."""
    if not (path / RUN_RECORD).is_file():
        if (run := run_of(path)) is None:
            raise UserError(f"{path} is in no run, and so names no data. Give --data.")
        path = run
    inputs = read_run(path)["inputs"]
    if not (given := inputs["data"]):
        if inputs["text"] and not (path / SCENES).exists():
            raise UserError(f"{path} was trained on text alone. Give --data shards to score on.")
        return path / SCENES / "shards"
    if len(given) > 1:
        choices = " or ".join(f"--data {shlex.quote(name)}" for name, _ in given)
        raise UserError(f"{path} was trained on {len(given)} data sets. Choose one: {choices}")
    name, fingerprint = given[0]
    if Path(name).name == OWN_SHARDS and (path / OWN_SHARDS / MANIFEST).is_file():
        name = str(path / OWN_SHARDS)  # The run may have been moved.
    if Dataset(place := parse_place(name)).manifest.fingerprint != fingerprint:
        raise UserError(
            f"{name} no longer holds the shards that {path} was trained on. To score on the new "
            f"ones, give --data {shlex.quote(name)}"
        )
    return place


def stage_folder(run: Path, number: int, name: str) -> Path:
    return run / STAGE_MODELS / f"{number + 1:02d}-{name}"


def whole_checkpoints(folder: Path, stage: int | None = None) -> list[Path]:
    """List the checkpoints, oldest first. One that is being written or deleted has a suffix."""
    prefix = "stage" if stage is None else f"stage{stage + 1:02d}-"
    return sorted(folder.glob(f"{prefix}*[0-9]"))


def is_model_or_run(path: Path) -> bool:
    return (path / CONFIG).is_file() or (path / RUN_RECORD).is_file()


def find_model(path: Path, ability: str | None) -> Path:
    """Find the latest model in a MODEL or RUN folder that has `ability`, or the latest of all."""
    if is_hub_name(path):
        path = download_model(str(path))
    if (path / FINAL_MODEL / CONFIG).is_file():
        path = path / FINAL_MODEL
    unfinished = (path / RUN_RECORD).is_file()
    if unfinished:
        configs = sorted(path.glob(f"{STAGE_MODELS}/*/{CONFIG}"), reverse=True)
    else:
        configs = [path / CONFIG, *sorted(path.glob(f"*/{CONFIG}"))]
    for folder in (config.parent for config in configs):
        abilities = read_config(folder).get("abilities", ())
        if ability is None or ability in abilities:
            if unfinished:
                log.warning(f"{path} is unfinished, so its best model so far is used: {folder}")
            return folder
    if unfinished:
        raise UserError(
            f"{path} has no {ability or 'trained'} model yet. Let its training go on first."
        )
    raise UserError(f"{path} was not trained on the {ability} task. Train a recipe that has it.")

"""Describe a caption file, a folder of shards, a run or a model."""

import argparse
import math
from collections import Counter
from pathlib import Path
from typing import Any

from data_shards.dataset import Dataset
from data_shards.errors import UserError
from data_shards.manifest import MANIFEST
from data_shards.readers import read_captions
from trainer.commands.common import Report
from trainer.inference.locations import CONFIG, RUN_RECORD, WEIGHTS, read_config

FAULTS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="CAPTIONS|DATA|RUN|MODEL", type=Path)


def run(arguments: argparse.Namespace) -> Report:
    path = arguments.path
    if (path / MANIFEST).is_file():
        facts = describe_data(path)
    elif (path / RUN_RECORD).is_file():
        facts = _describe_run(path)
    elif (path / CONFIG).is_file():
        facts = _describe_model(path)
    else:
        facts = _describe_captions(path)
    return Report(facts, outline(facts))


def describe_data(folder: Path) -> dict[str, Any]:
    dataset = Dataset(folder)
    manifest = dataset.manifest
    dataset.check_files(manifest.splits)
    splits = {
        name: {
            "images": sum(shard.images for shard in shards),
            "captions": sum(shard.captions for shard in shards),
            "shards": len(shards),
        }
        for name, shards in manifest.splits.items()
    }
    return {
        "kind": "data",
        **{key: sum(split[key] for split in splits.values()) for key in ("images", "captions")},
        "splits": splits,
        "extractor": manifest.extractor,
        "left_out": manifest.left_out,
    }


def _describe_captions(path: Path) -> dict[str, Any]:
    found = read_captions([path])
    splits: dict[str, Counter[str]] = {}
    for image in found.images:
        split = splits.setdefault(image.split or "none", Counter())
        split.update(images=1, captions=len(image.captions))
    return {
        "kind": "captions",
        "images": len(found.images),
        "captions": sum(len(image.captions) for image in found.images),
        "words": sum(len(text.split()) for image in found.images for text in image.captions),
        "splits": dict(sorted(splits.items())),
        "left_out": Counter(fault.kind for fault in found.left_out),
        "first_left_out": [str(fault) for fault in found.left_out[:FAULTS_SHOWN]],
    }


def _describe_model(folder: Path) -> dict[str, Any]:
    from safetensors import SafetensorError, safe_open

    config = read_config(folder)
    try:
        with safe_open(folder / WEIGHTS, "numpy") as weights:
            names = weights.keys()
            size = sum(math.prod(weights.get_slice(name).get_shape()) for name in names)
    except SafetensorError as error:
        raise UserError(f"{folder / WEIGHTS} is damaged ({error}). Copy it again.") from None
    del config["format"]
    return {"kind": "model", "parameters": size, **config}


def _describe_run(path: Path) -> dict[str, Any]:
    from trainer.training.run_folder import RunFolder

    folder = RunFolder(path)
    record, lines = folder.record(), folder.metric_lines()
    return {
        "kind": "run",
        "finished": folder.model.is_dir(),
        "data": next((name for name, _ in record["inputs"]["data"]), "the generated scenes"),
        "training_text": record["survey"],
        "finished_stages": record["stages"],
        "last_step": lines[-1] if lines else None,
        "checkpoints": sorted(
            checkpoint.name for checkpoint in folder.checkpoints.glob("stage*[0-9]")
        ),
        "model": _describe_model(folder.model) if folder.model.is_dir() else None,
    }


def outline(facts: dict[str, Any], indent: str = "") -> str:
    lines = []
    for key, value in facts.items():
        if isinstance(value, dict) and value:
            lines += [f"{indent}{key}:", outline(value, indent + "  ")]
        elif isinstance(value, list) and value and isinstance(value[0], str):
            lines += [f"{indent}{key}:", *(f"{indent}  {entry}" for entry in value)]
        elif isinstance(value, float):
            lines.append(f"{indent}{key}: {round(value, 6)}")
        else:
            lines.append(f"{indent}{key}: {'none' if value in (None, {}, []) else value}")
    return "\n".join(lines)

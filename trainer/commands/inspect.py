"""Describe caption files, shards, a run or a model."""

import argparse
import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.manifest import MANIFEST, REBUILD
from paracap.data_shards.inspection.figures import caption_figures, data_counts, data_figures
from paracap.data_shards.inspection.html import require_free
from paracap.data_shards.inspection.outline import outline
from paracap.data_shards.inspection.page import caption_cards, data_cards, write_page
from paracap.data_shards.inspection.verification import find_damage
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place, parse_place
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.options import ReadOptions
from paracap.trainer.artifacts.locations import (
    CONFIG,
    RUN_RECORD,
    read_config,
    whole_checkpoints,
)
from paracap.trainer.commands.common import Report
from paracap.trainer.commands.reading_flags import add_reading_flags, reading_options

log = logging.getLogger(__name__)

SHOWN_IN_TERMINAL, SHOWN_IN_PAGE = 10, 1000  # Entries of a list.
_MARKERS = {MANIFEST: "DATA", RUN_RECORD: "RUN", CONFIG: "MODEL"}
_FLAGS = {
    "verify": ["DATA"],
    "html": ["CAPTIONS", "DATA"],
    "images": ["CAPTIONS"],
    **{field.name: ["CAPTIONS"] for field in fields(ReadOptions)},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        metavar="CAPTIONS|DATA|RUN|MODEL",
        type=parse_place,
        nargs="+",
        help="several caption files are merged; DATA may be a URL",
    )
    add("--verify", action="store_true", help="check every byte of DATA against its checksums")
    add("--html", metavar="PAGE", type=Path, help="write samples with their boxes and captions")
    add("--images", metavar="DIR", type=Path, help="the pictures of CAPTIONS, for --html")
    add_reading_flags(parser)


def run(arguments: argparse.Namespace) -> Report:
    kind, first = _checked_kind(arguments), arguments.paths[0]
    if kind in ("RUN", "MODEL"):
        facts = _describe_run(first) if kind == "RUN" else _describe_model(first)
        return Report(facts, outline(facts))
    if kind == "CAPTIONS":
        found = read_captions(arguments.paths, reading_options(arguments))
        facts, title = caption_figures(found), ", ".join(path.name for path in arguments.paths)
        cards = caption_cards(found.images, arguments.images) if arguments.html else {}
    else:
        dataset = Dataset(first)
        if arguments.verify and (damage := find_damage(dataset)):
            facts = data_counts(dataset) | {"verified": False, "damaged": damage}
            return Report(facts, f"{outline(facts)}\n\n{REBUILD}", failed=True)
        dataset.check_files(dataset.manifest.splits)
        facts, title = data_figures(dataset), dataset.name
        facts |= {"verified": True} if arguments.verify else {}
        cards = data_cards(dataset) if arguments.html else {}
    if arguments.html:
        write_page(arguments.html, title, outline(_shortened(facts, SHOWN_IN_PAGE)), cards)
        log.info(f"Wrote {arguments.html}.")
    return Report(facts, outline(_shortened(facts, SHOWN_IN_TERMINAL)))


def _kind(place: Place) -> str:
    if isinstance(place, str):
        return "DATA"
    return next((kind for name, kind in _MARKERS.items() if (place / name).is_file()), "CAPTIONS")


def _checked_kind(arguments: argparse.Namespace) -> str:
    kinds = list(map(_kind, arguments.paths))
    if len(kinds) > 1 and set(kinds) != {"CAPTIONS"}:
        raise UserError("Only caption files are merged. Name one DATA, RUN or MODEL at a time.")
    for flag, takers in _FLAGS.items():
        if getattr(arguments, flag) and kinds[0] not in takers:
            name = flag.replace("_", "-")
            raise UserError(f"--{name} is for {' or '.join(takers)}, not {kinds[0]}. Leave it out.")
    if arguments.images and not arguments.html:
        raise UserError("--images gives the pictures for --html. Give that too.")
    if arguments.html:
        require_free(arguments.html, "inspect")
    return kinds[0]


def _shortened(facts: dict[str, Any], most: int) -> dict[str, Any]:
    """Turn the long lists among the facts into at most `most` readable lines each."""

    def first(lines: list[str]) -> list[str]:
        more = [f"and {len(lines) - most:,} more, which --json lists"] if len(lines) > most else []
        return lines[:most] + more

    left_out = [f"{entry['place']}: {entry['reason']}" for entry in facts["left_out_entries"]]
    pictures = [" = ".join(first(copies)) for copies in facts["duplicates"]["pictures"]]
    duplicates = facts["duplicates"] | {"pictures": first(pictures)}
    return facts | {"duplicates": duplicates, "left_out_entries": first(left_out)}


def _describe_model(folder: Path) -> dict[str, Any]:
    from paracap.trainer.artifacts.weights import StoredWeights

    config, size = read_config(folder), StoredWeights(folder).count()
    del config["format"]
    config["network"] = config.pop("kind")
    return {"kind": "model", "parameters": size, **config}


def _describe_run(path: Path) -> dict[str, Any]:
    from paracap.trainer.training.records.run_folder import RunFolder

    folder = RunFolder(path)
    record, lines = folder.record(), folder.metric_lines()
    return {
        "kind": "run",
        "finished": folder.model.is_dir(),
        "data": " + ".join(name for name, _ in record["inputs"]["data"])
        or ("the generated scenes" if folder.scenes.exists() else "none"),
        "training_text": record["text_stats"],
        "finished_stages": record["stages"],
        "last_step": lines[-1] if lines else None,
        "checkpoints": [path.name for path in whole_checkpoints(folder.checkpoints)],
        "model": _describe_model(folder.model) if folder.model.is_dir() else None,
    }

"""Train a grid of recipes over seeds, and write its tables. The same command again resumes."""

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import read_versioned, write_json
from paracap.data_shards.common.out_folder import require_own_folder
from paracap.data_shards.load.storage import Place, parse_place
from paracap.trainer.commands.common import (
    Report,
    add_cpu_choice,
    add_deepspeed_config,
    add_java_metrics,
    add_part,
    add_set,
    scoring_options,
)
from paracap.trainer.distributed.launch import was_launched
from paracap.trainer.distributed.signals import WARNING, StopRequest

MARKER = "study.json"
FORMAT, VERSION = "paracap-study", 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "study", metavar="NAME|FILE", help="a shipped study, such as masumura-small, or a YAML file"
    )
    add(
        "--data",
        metavar="[NAME=]DATA",
        action="append",
        default=[],
        help="the shards, repeated as NAME=DATA for each that a setup names; without it, only "
        "the tables are written",
    )
    add(
        "--out",
        metavar="DIR",
        type=Path,
        required=True,
        help="the folder for the runs and the tables",
    )
    add(
        "--scores",
        metavar="DIR",
        type=Path,
        help="the folder for each trial's scores (default: scores in --out)",
    )
    add("--entities", metavar="DIR", type=Path, help="Flickr30k Entities, for pointing accuracy")
    add(
        "--seeds",
        metavar="N",
        type=int,
        nargs="+",
        help="the seeds for all cells, in place of their own",
    )
    add_set(parser)
    add_part(parser, "train the I-th of N parts of the study")
    add_deepspeed_config(parser)
    add_cpu_choice(parser)
    add_java_metrics(parser)


def run(arguments: argparse.Namespace) -> Report | None:
    from paracap.trainer.studies.scores import ScoreFolder

    out = arguments.out
    study = _load(arguments, scores := ScoreFolder(arguments.scores or out / "scores"))
    texts = [trial.text for trial in study.trials if trial.text]
    data = _named_data(arguments.data, [*(trial.data for trial in study.trials), *texts])
    if not data and not scores.path.is_dir():
        raise UserError(f"There are no scores in {scores.path}. Give --data to train the study.")
    require_own_folder(out, MARKER, "scores")
    if (out / MARKER).exists():
        read_versioned(out / MARKER, FORMAT, VERSION, "Give --out a new folder.")
    writer = f".{arguments.part.number}"
    if is_main := not was_launched() or os.environ["RANK"] == "0":
        write_json(out / MARKER, {"format": FORMAT, "version": VERSION}, writer=writer)
    if data:
        _train(study, scores, data, arguments)
    if not is_main:
        return None
    from paracap.trainer.studies.summary import score_records, summarise
    from paracap.trainer.studies.tables import FILES, write_tables
    from paracap.trainer.training.records.tracking.later_scores import log_study

    asked = {"METEOR": arguments.meteor, "SPICE": arguments.spice, "pointing": arguments.entities}
    rows = summarise(study, scores, [name for name in asked if data and asked[name]])
    table = write_tables(rows, out, writer)
    if data:
        log_study(out, [out / name for name in FILES], score_records(rows))
    return Report(list(map(asdict, rows)), f"\n{table}\n\nThe tables and a plot are in {out}.")


def _load(arguments: argparse.Namespace, scores: Any) -> Any:
    """Load the study. One that began in format version 1 keeps the shipped recipes of then."""
    from paracap.trainer.studies.definition import load_study
    from paracap.trainer.training.records.run_folder import RunFolder

    load = partial(load_study, arguments.study, arguments.set, arguments.seeds)
    study = load()
    with suppress(UserError):  # It may set what those recipes do not have.
        for now, then in zip(study.trials, (earlier := load(1)).trials, strict=True):
            run = RunFolder(arguments.out / "runs" / now.name)
            if now.key() != then.key() and (run.first_version() == 1 or scores.read(then)):
                return earlier
    return study


def _train(
    study: Any, scores: Any, data: dict[str | None, Place], arguments: argparse.Namespace
) -> None:
    stop, part = StopRequest(), arguments.part
    with stop.catching([WARNING]):
        from paracap.trainer.distributed.rendezvous import join_process_group
        from paracap.trainer.studies.running import Runner

        with join_process_group() as group:
            options = (arguments.deepspeed_config, scoring_options(arguments), arguments.entities)
            runner = Runner(arguments.out, scores, data, *options, group, stop)
            runner.run(study.groups()[part.number - 1 :: part.count])


def _named_data(given: Sequence[str], wanted: Sequence[str | None]) -> dict[str | None, Place]:
    data: dict[str | None, Place] = {}
    for text in given:
        label, equals, place = text.partition("=")
        name = label if equals and label in wanted else None
        if name in data:
            names = ", ".join(sorted({name for name in wanted if name})) or "none"
            raise UserError(
                f"--data {text}: that data is given twice. The study's names are: {names}."
            )
        data[name] = parse_place(place if name else text)
    for name in wanted if data else ():
        if name not in data:
            raise UserError(f"The study also needs --data {f'{name}=' if name else ''}DATA.")
    return data

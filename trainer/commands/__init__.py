"""The command line. Each command imports its heavy libraries only when it runs."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import metadata

from tqdm import tqdm

from paracap.data_shards.common.allocator import keep_freed_memory
from paracap.data_shards.common.errors import SharedError, UserError, describe_error
from paracap.trainer.commands import (
    bench,
    caption,
    compare,
    curves,
    doctor,
    drill,
    evaluate,
    explain,
    inspect,
    paraphrase,
    pointing,
    score,
    shards,
    slurm,
    study,
    train,
)

COMMANDS = (
    shards,
    inspect,
    train,
    slurm,
    doctor,
    caption,
    paraphrase,
    evaluate,
    score,
    compare,
    study,
    explain,
    pointing,
    curves,
    bench,
    drill,
)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(label + record.getMessage(), file=sys.stderr)  # It keeps a progress bar whole.


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *ignored: object) -> None:
        print(f"paracap {metadata.version('paracap')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="paracap",
        description="Train image captioners, and caption photos.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        name, summary = command.__name__.rpartition(".")[2], command.__doc__
        own = choices.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_arguments(own)
        own.add_argument("--json", action="store_true", help="print one JSON document")
        own.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = build_parser().parse_args(words, argparse.Namespace(words=words))
    logger = logging.getLogger("paracap")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a caption's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Whatever a library prints must not end up in the report.
        with redirect_stdout(sys.stderr):
            report = arguments.run(arguments)
        if report is None:
            return 0
        as_json = json.dumps(report.document, indent=2)
        print(as_json if arguments.json else report.text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        if isinstance(error, SharedError) and os.environ.get("RANK", "0") != "0":
            return 0  # Rank 0 fails for all. A launcher would kill it before it has said why.
        print(f"paracap: {describe_error(error)}", file=sys.stderr, flush=True)
        return 1
    except ModuleNotFoundError as error:
        if error.name not in ("deepspeed", "mlflow"):  # detectron2's environment lacks these.
            raise
        fix = "Run this command in the environment that `make install` sets up."
        print(f"paracap: {error.name} is not installed here. {fix}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("paracap: interrupted.", file=sys.stderr)
        return 130
    return int(report.failed)

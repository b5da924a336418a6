"""The command line. Each command imports its heavy libraries only when it runs."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from tqdm import tqdm

from paracap.data_shards.common.allocator import keep_freed_memory
from paracap.data_shards.common.errors import (
    SharedError,
    UserError,
    describe_error,
    hide_url_secrets,
    is_out_of_memory,
)
from paracap.data_shards.load.storage import parse_place
from paracap.trainer.commands import (
    bench,
    caption,
    check,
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
    serve,
    shards,
    slurm,
    study,
    train,
)
from paracap.trainer.distributed.launch import LESS_MEMORY

COMMANDS = (
    shards,
    inspect,
    train,
    slurm,
    doctor,
    check,
    caption,
    paraphrase,
    serve,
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

_NAMES_OR_PATHS = ("recipe", "deepspeed", "deepspeed_config", "extractor")  # Parsed as text.


class _Parser(argparse.ArgumentParser):
    """The parser of the command line and of each command."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _StorePathOnce)  # For each flag that names no action.

    def error(self, message: str) -> NoReturn:
        super().error(hide_url_secrets(message))


class _StorePathOnce(argparse.Action):
    """Stores a value, and refuses a second path, for which argparse would drop the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        found: argparse.Namespace,
        value: Any,
        flag: Any = None,
    ) -> None:
        is_path = self.type in (Path, parse_place) or self.dest in _NAMES_OR_PATHS
        earlier = getattr(found, self.dest)
        if is_path and earlier is not self.default and earlier != value:
            raise argparse.ArgumentError(self, f"give it once, not as both {earlier} and {value}")
        setattr(found, self.dest, value)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "warning: " if record.levelno >= logging.WARNING else ""
        # tqdm keeps a progress bar whole.
        tqdm.write(label + hide_url_secrets(record.getMessage()), file=sys.stderr)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *ignored: object) -> None:
        print(f"paracap {metadata.version('paracap')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="paracap", description="Train image captioners, and caption photos.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    # DeepSpeed's launcher puts it before the command.
    parser.add_argument("--local_rank", type=int, help=argparse.SUPPRESS)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        name, summary = command.__name__.rpartition(".")[2], command.__doc__
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        command.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print one JSON document")
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, print its report or its error, and return the exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments = build_parser().parse_args(argv)
    arguments.whole_command = partial(main, argv)  # What each rank runs, if ranks are started.
    logger = logging.getLogger("paracap")
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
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
        print(f"paracap: {hide_url_secrets(describe_error(error))}", file=sys.stderr, flush=True)
        return 1
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print(f"paracap: {_out_of_memory(arguments.run is train.run)}", file=sys.stderr, flush=True)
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


def _out_of_memory(while_training: bool) -> str:
    if not while_training:
        return "There is not enough memory. End other programs, or use a larger device."
    return f"Rank {os.environ.get('RANK', 0)} has run out of memory. {LESS_MEMORY}"

"""Paraphrase sentences."""

import argparse
from pathlib import Path

from paracap.trainer.commands.common import (
    Report,
    add_decoding,
    candidates_report,
    decoding_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, or a run")
    add_decoding(parser)
    parser.add_argument(
        "sentences", metavar="SENTENCE", nargs="+", help="the sentences to paraphrase"
    )


def run(arguments: argparse.Namespace) -> Report:
    from paracap.trainer.inference.paraphraser import paraphrase

    sentences, options = arguments.sentences, decoding_options(arguments)
    found = paraphrase(Path(arguments.model), sentences, arguments.device, **options)
    return candidates_report(("sentence", "paraphrase"), sentences, found, bool(arguments.n_best))

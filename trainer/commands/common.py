"""Flags and output that several commands share."""

import argparse
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paracap.data_shards.build.plan import Part
from paracap.trainer.decoding.options import CONTROLS

if TYPE_CHECKING:
    from paracap.trainer.inference.generation import Candidate
    from paracap.trainer.metrics.scoring import Scores

_DECODING = ("beam", "length_penalty", "max_length", "n_best", "sample", "temperature", "seed")


@dataclass(frozen=True)
class Report:
    """What a command prints on standard output, and whether it ends with status 1."""

    document: Any  # For --json.
    text: str
    failed: bool = False


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def add_models(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        metavar="MODEL",
        type=Path,
        nargs="+",
        help="a model folder or a run; several form an ensemble",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="where to run, such as cpu or cuda:1 (default: a GPU if there is one)"
    )


class _HideGpus(argparse.Action):
    """The variable also reaches DeepSpeed, and the ranks that this process starts."""

    def __call__(
        self, parser: Any, found: argparse.Namespace, value: Any, flag: Any = None
    ) -> None:
        found.device = value
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def add_cpu_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=["cpu"], action=_HideGpus, help="take the CPU, though there are GPUs"
    )


def add_deepspeed_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--deepspeed_config",
        "--deepspeed-config",
        metavar="NAME|FILE",
        help="DeepSpeed's config: zero0 (no ZeRO), zero1, zero2, zero3, zero3_offload or a JSON "
        "file (default: zero0 on one rank, and zero2 on several)",
    )


def add_decoding(parser: argparse.ArgumentParser, n_best: bool = True) -> None:
    add_device(parser)
    group = parser.add_argument_group("decoding (the defaults are stored with the model)")
    group.add_argument("--beam", type=count, help="the beam width; 1 is greedy decoding")
    group.add_argument(
        "--length-penalty",
        type=float,
        help="the power of its length by which a sentence's log-probability is divided; "
        "0 favours short sentences",
    )
    group.add_argument("--max-length", type=count, help="the most tokens in a sentence")
    if n_best:
        group.add_argument("--n-best", type=count, help="how many sentences to give for each input")
    group.add_argument("--sample", action="store_true", help="sample instead of searching")
    group.add_argument("--temperature", type=float, help="the sampling temperature (default: 1)")
    group.add_argument("--seed", type=int, help="the random seed for sampling")
    add = parser.add_argument_group("controls").add_argument
    add("--min-length", metavar="N", type=count, help="write at least N words")
    add("--no-repeat", metavar="N", type=count, help="write no run of N words twice")
    add("--prefix", metavar="TEXT", help="begin with these words")
    add(
        "--ban",
        metavar="TEXT",
        action="append",
        help="never write this word or phrase; may be repeated",
    )


def decoding_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name, None) for name in (*_DECODING, *CONTROLS)}


def add_judge(parser: argparse.ArgumentParser, purpose: str, default: str) -> None:
    parser.add_argument(
        "--judge",
        metavar="NAME",
        help=f"the SigLIP for {purpose}, by hub name or folder, or none (default: {default})",
    )


def add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change a key of the recipe, such as stages.caption.epochs=3",
    )


def add_part(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--part", metavar="I/N", type=_part, default=Part(), help=meaning)


def _part(text: str) -> Part:
    number, _, parts = text.partition("/")
    if not (number.isdecimal() and parts.isdecimal() and 1 <= int(number) <= int(parts)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a part. The parts of 4 are 1/4 to 4/4")
    return Part(int(number), int(parts))


def add_scoring(parser: argparse.ArgumentParser) -> None:
    add_by_character(parser)
    add_java_metrics(parser)


def add_by_character(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by-character",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="score Chinese, Japanese and Thai by character, as training does (the default), or "
        "take all between two spaces for one word, as pycocoevalcap does",
    )


def add_java_metrics(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-meteor", dest="meteor", action="store_false", help="skip METEOR, which starts Java"
    )
    parser.add_argument("--spice", action="store_true", help="add SPICE, which needs a download")


def scoring_options(arguments: argparse.Namespace) -> dict[str, bool]:
    """Collect the scoring flags. A command without --by-character scores as training does."""
    return {name: getattr(arguments, name, True) for name in ("meteor", "spice", "by_character")}


def candidates_report(
    keys: tuple[str, str],
    inputs: Sequence[str],
    outputs: Sequence[Sequence["Candidate"]],
    n_best: bool,
) -> Report:
    """Report a row for each input. `keys` are the JSON keys of the input and of its best text."""
    rows, lines = [], []
    for source, found in zip(inputs, outputs, strict=True):
        row: dict[str, Any] = {keys[0]: source, keys[1]: found[0].text}
        shown = [f"{one.text}\t{one.log_probability:.3f}" if n_best else one.text for one in found]
        if (confidence := found[0].confidence) is not None:
            row["confidence"] = confidence
            shown[0] += f"\t{confidence:.3f}"
        if n_best:
            row["candidates"] = [
                {"text": c.text, "log_probability": c.log_probability} for c in found
            ]
        lines += [f"{source}\t{text}" for text in shown]
        rows.append(row)
    return Report(rows, "\n".join(lines))


def scores_text(values: Mapping[str, float]) -> str:
    return "\n".join(
        f"{name:<{max(11, *map(len, values))}} {value:{'d' if isinstance(value, int) else '.4f'}}"
        for name, value in values.items()
    )


def scores_report(scores: "Scores") -> Report:
    """Report the scores alone, as pycocoevalcap's JSON does, and warn of those that are missing."""
    return Report(scores.report_missing(), scores_text(scores.values))

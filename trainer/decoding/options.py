"""How sentences are decoded."""

import re
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.common.normalization import Normalizer
from paracap.trainer.settings import MOST_BEAMS, MOST_LENGTH, MOST_LENGTH_PENALTY

_RANGES = {
    "beam": (1, MOST_BEAMS),
    "length_penalty": (0, MOST_LENGTH_PENALTY),
    "max_length": (1, MOST_LENGTH),
    "n_best": (1, 10_000),
    "temperature": (0.001, 1000),
    "seed": (0, 2**63),
    "min_length": (0, MOST_LENGTH),
    "no_repeat": (0, MOST_LENGTH),
}
CONTROLS = ("min_length", "no_repeat", "prefix", "ban")
MOST_BANNED_CHARACTERS = 100_000
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOKENS_IN_A_WORD = 4  # Generous, even for the pieces of a small vocabulary.


@dataclass(frozen=True)
class Decoding:
    beam: int
    length_penalty: float
    max_length: int
    n_best: int = 1
    sample: bool = False
    temperature: float = 1.0
    seed: int | None = None
    min_length: int = 0  # In words, as is the next.
    no_repeat: int = 0
    prefix: str = ""
    ban: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise UserError(f"{name} is {value}. It must be from {least:,} to {most:,}.")
        if self.n_best > self.beam and not self.sample:
            raise UserError(f"n_best {self.n_best} needs a beam at least as wide, not {self.beam}.")
        if self.min_length > self.max_length:
            raise UserError(
                f"min_length is {self.min_length:,} words, and max_length only "
                f"{self.max_length:,} tokens. Change one."
            )
        if not isinstance(self.prefix, str) or _SURROGATE.search(self.prefix):
            raise UserError("The prefix is no valid text. Give it in UTF-8.")
        if not all(isinstance(text, str) and Normalizer()(text) for text in self.ban):
            raise UserError("Each entry of ban must be a word or a phrase. One is not.")
        if sum(map(len, self.ban)) > MOST_BANNED_CHARACTERS:
            raise UserError(f"ban has over {MOST_BANNED_CHARACTERS:,} characters. Shorten it.")

    @property
    def has_controls(self) -> bool:
        return any(getattr(self, name) for name in CONTROLS)

    def changed(self, **options: Any) -> "Decoding":
        """Apply the options that are not None.

        The stored beam widens to hold `n_best`, and the stored length to hold the controls.
        """
        names = [field.name for field in fields(self)]
        if unknown := sorted(options.keys() - names):
            raise UserError(f"Unknown option '{unknown[0]}'. {suggest(unknown[0], names)}")
        given = {name: value for name, value in options.items() if value is not None}
        if "ban" in given:
            given["ban"] = (
                tuple(ban)
                if isinstance(ban := given["ban"], Collection) and not isinstance(ban, str)
                else (ban,)
            )
        if "max_length" not in given:
            room = max(self.max_length, _TOKENS_IN_A_WORD * given.get("min_length", 0))
            prefix = str(given.get("prefix", "")).encode(errors="replace")
            given["max_length"] = min(room + len(prefix), MOST_LENGTH)
        if given.get("sample"):
            for name in ("beam", "length_penalty"):
                if given.get(name, getattr(self, name)) != getattr(self, name):
                    raise UserError(f"{name} does not apply to sampling. Leave one of them out.")
            return replace(self, **given)
        for name in ("temperature", "seed"):
            if name in given:
                raise UserError(
                    f"{name} applies to sampling only. Turn sample on, or leave it out."
                )
        return replace(self, **{"beam": max(self.beam, given.get("n_best", 1)), **given})

    def describe(self) -> str:
        """Say how sentences are decoded, for the side of a score."""
        controls = "".join(f", {k} {v!r}" for k in CONTROLS if (v := getattr(self, k)))
        return f"{self.describe_search()}, at most {self.max_length:,} tokens{controls}"

    def describe_search(self) -> str:
        if self.sample:
            return f"sampled at temperature {self.temperature:g}"
        return describe_beam(self.beam, self.length_penalty)


def describe_beam(beam: int, length_penalty: float) -> str:
    return "greedy" if beam == 1 else f"beam {beam}, length penalty {length_penalty:g}"

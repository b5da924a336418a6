"""How sentences are decoded."""

from dataclasses import dataclass, fields, replace
from typing import Any

from paracap.data_shards.common.errors import UserError, suggest
from paracap.trainer.settings import MOST_BEAMS, MOST_LENGTH, MOST_LENGTH_PENALTY

_RANGES = {
    "beam": (1, MOST_BEAMS),
    "length_penalty": (0, MOST_LENGTH_PENALTY),
    "max_length": (1, MOST_LENGTH),
    "n_best": (1, 10_000),
    "temperature": (0.001, 1000),
    "seed": (0, 2**63),
}


@dataclass(frozen=True)
class Decoding:
    beam: int
    length_penalty: float
    max_length: int
    n_best: int = 1
    sample: bool = False
    temperature: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise UserError(f"{name} is {value}. It must be from {least:,} to {most:,}.")
        if self.n_best > self.beam and not self.sample:
            raise UserError(f"n_best {self.n_best} needs a beam at least as wide, not {self.beam}.")

    def changed(self, **options: Any) -> "Decoding":
        """Apply the options that are not None. The stored beam widens to hold `n_best`."""
        names = [field.name for field in fields(self)]
        if unknown := sorted(options.keys() - names):
            raise UserError(f"Unknown option '{unknown[0]}'. {suggest(unknown[0], names)}")
        given = {name: value for name, value in options.items() if value is not None}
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
        return f"{self.describe_search()}, at most {self.max_length:,} tokens"

    def describe_search(self) -> str:
        if self.sample:
            return f"sampled at temperature {self.temperature:g}"
        return describe_beam(self.beam, self.length_penalty)


def describe_beam(beam: int, length_penalty: float) -> str:
    return "greedy" if beam == 1 else f"beam {beam}, length penalty {length_penalty:g}"

"""How sentences are decoded."""

from dataclasses import dataclass, fields, replace
from typing import Any

from data_shards.errors import UserError, suggest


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
        for name in ("beam", "max_length", "n_best", "temperature"):
            if not getattr(self, name) > 0:
                raise UserError(f"{name} is {getattr(self, name)}. It must be above 0.")
        if not self.length_penalty >= 0:
            raise UserError(f"length_penalty is {self.length_penalty}. It must be at least 0.")
        if self.n_best > self.beam and not self.sample:
            raise UserError(f"n_best {self.n_best} needs a beam at least as wide, not {self.beam}.")

    def changed(self, **options: Any) -> "Decoding":
        """With the options that are not None. The stored beam widens to hold `n_best`."""
        names = [field.name for field in fields(self)]
        if unknown := sorted(options.keys() - names):
            raise UserError(f"Unknown option '{unknown[0]}'. {suggest(unknown[0], names)}")
        given = {name: value for name, value in options.items() if value is not None}
        if "temperature" in given and not given.get("sample"):
            raise UserError(
                "temperature applies to sampling only. Turn sample on, or leave it out."
            )
        return replace(self, **{"beam": max(self.beam, given.get("n_best", 1)), **given})

"""The name and the tags that a user gives a run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from paracap.data_shards.common.errors import UserError
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.secrets import without_secrets

_KEY = re.compile(r"(?!paracap\.)\w[\w -]*([./]\w[\w -]*)*")
_LONGEST_KEY, _LONGEST_VALUE = 250, 5000  # mlflow's limits. A name counts as a key.


@dataclass(frozen=True)
class Labels:
    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, name: str | None, tags: Sequence[str]) -> "Labels":
        if name is not None and not 0 < len(name.strip()) <= _LONGEST_KEY:
            raise UserError(f"--name must have from 1 to {_LONGEST_KEY} characters.")
        found = {}
        for tag in tags:
            key, equals, value = tag.partition("=")
            if not equals or not _KEY.fullmatch(key) or len(key) > _LONGEST_KEY:
                raise UserError(
                    f"--tag {tag}: write KEY=VALUE, such as --tag project=birds. A key has "
                    "letters, digits and _ - . /, and does not start with 'paracap.'."
                )
            if len(value) > _LONGEST_VALUE:
                raise UserError(f"--tag {key}: shorten its value to {_LONGEST_VALUE:,} characters.")
            found[key] = value
        return cls(name, found)

    def note_in(self, run: RunFolder) -> dict[str, str]:
        """Add these to the labels that the run has, and return all as mlflow's tags."""
        named = {"mlflow.runName": self.name} if self.name else {}
        labels = run.record().get("labels", {}) | without_secrets(dict(self.tags) | named)
        run.note(labels=labels)
        return labels

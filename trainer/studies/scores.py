"""Storing each finished trial's scores in a small file, which is all that the tables need."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import read_versioned, write_text
from paracap.data_shards.extractors.base import describe, differences
from paracap.data_shards.format.records import Identity
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.studies.definition import Trial

FORMAT, VERSION = "paracap-trial", 1


@dataclass(frozen=True)
class Outcome:
    recipe: str  # The fingerprint of its settings.
    captions: str  # That of its data, which unlike checksums is the same on every machine.
    extractor: Identity
    steps: dict[str, int]
    val: dict[str, float]
    test: dict[str, float]
    cider_by_image: list[float]  # On the test split, in the order of the ids.


class ScoreFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, trial: Trial, outcome: Outcome) -> None:
        document = {"format": FORMAT, "version": VERSION, **asdict(outcome)}
        rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
        write_text(self.path / f"{trial.name}.json", "{" + ",\n ".join(rows) + "}\n")

    def read(self, trial: Trial, dataset: Dataset | None = None) -> Outcome | None:
        path = self.path / f"{trial.name}.json"
        if not path.exists():
            return None
        fix = (
            f"To train that cell again, delete it, and runs/{trial.name} in --out. "
            "Or choose another folder."
        )
        document = read_versioned(path, FORMAT, VERSION, fix)
        del document["format"], document["version"]
        try:
            outcome = Outcome(**document)
        except TypeError:
            raise UserError(f"{path} is damaged. {fix}") from None
        if outcome.recipe != trial.key():
            raise UserError(f"{path} comes from other settings. {fix}")
        if dataset and outcome.captions != dataset.manifest.source:
            raise UserError(f"{path} comes from other data than {dataset.name}. {fix}")
        if dataset and (different := differences(outcome.extractor, dataset.extractor)):
            raise UserError(
                f"{path} comes from other features ({describe(outcome.extractor)}) than "
                f"{dataset.name}; they differ in: {', '.join(different)}. {fix}"
            )
        return outcome

"""What a training starts from: its data, its text corpora, and perhaps a trained model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paracap.data_shards.common.files import file_sha256
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place
from paracap.trainer.artifacts.locations import WEIGHTS, find_model
from paracap.trainer.artifacts.model_folder import load_model
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.corpus import Corpus


@dataclass(frozen=True)
class Inputs:
    data: Place | None = None  # Without it, the generated scenes.
    text: Sequence[Place] = ()
    start: Path | None = None  # A MODEL or a RUN.

    def check(self, report_split: str) -> dict[str, Any]:
        """Find faults before any work. Returns each input's name and fingerprint, by its flag."""
        found: dict[str, Any] = {"data": [], "text": [], "from": []}
        images = [] if self.data is None else [self.data]
        for flag, places in (("data", images), ("text", self.text)):
            for dataset in map(Dataset, places):
                wanted = ["train", "val", report_split]
                known = [name for name in wanted[:2] if name in dataset.manifest.splits]
                dataset.check_files(wanted if flag == "data" else ["train", *known])
                found[flag].append([dataset.full_name, dataset.manifest.fingerprint])
        if self.start is not None:
            weights = find_model(self.start, None) / WEIGHTS
            found["from"].append(
                [
                    str(self.start.resolve() if self.start.exists() else self.start),
                    file_sha256(weights),
                ]
            )
        return found

    def corpus(self, recipe: Recipe, data: Place) -> Corpus:
        return Corpus(Dataset(data), recipe.data, [Dataset(place) for place in self.text])

    def first_model(self) -> TrainedModel | None:
        return None if self.start is None else load_model(find_model(self.start, None), "cpu")

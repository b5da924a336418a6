"""What a training starts from: its data, its text corpora, and perhaps a trained model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paracap.data_shards.format.manifest import MANIFEST
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place
from paracap.trainer.artifacts.locations import find_model
from paracap.trainer.artifacts.weights import StoredWeights


@dataclass(frozen=True)
class Inputs:
    data: Place | None = None  # Shards or captions. Without it, the generated scenes.
    text: Sequence[Place] = ()
    start: Path | None = None  # A MODEL or a RUN.
    images: Path | None = None  # The pictures, if `data` names captions.
    reuse: Sequence[Place] = ()  # Shards that may hold the features of those pictures.

    @property
    def captions(self) -> Path | None:
        """The caption file or folder that `data` names, unless it names shards."""
        data = self.data
        if isinstance(data, Path) and (data.exists() or self.images):
            return None if (data / MANIFEST).exists() else data
        return None

    def check(self, report_split: str) -> dict[str, Any]:
        """Find faults before any work. Returns each input's name and fingerprint, by its flag."""
        found: dict[str, Any] = {"data": [], "text": [], "from": []}
        images = [] if self.data is None or self.captions else [self.data]
        for flag, places in (("data", images), ("text", self.text)):
            for dataset in map(Dataset, places):
                wanted = ["train", "val", report_split]
                known = [name for name in wanted[:2] if name in dataset.manifest.splits]
                dataset.check_files(wanted if flag == "data" else ["train", *known])
                found[flag].append([dataset.full_name, dataset.manifest.fingerprint])
        if self.start is not None:
            name = str(self.start.resolve() if self.start.exists() else self.start)
            found["from"].append([name, StoredWeights(find_model(self.start, None)).checksum()])
        return found

    def corpora(self) -> list[Dataset]:
        return [Dataset(place) for place in self.text]

    def first_model(self) -> Path | None:
        """Find the folder of the model to start from."""
        return None if self.start is None else find_model(self.start, None)

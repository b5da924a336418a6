"""What a training starts from: its data, its text corpora, and perhaps a trained model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from paracap.data_shards.format.manifest import MANIFEST
from paracap.data_shards.format.records import Identity
from paracap.data_shards.load.dataset import Dataset, updated_error
from paracap.data_shards.load.storage import Place
from paracap.data_shards.readers.options import NO_OPTIONS, ReadOptions
from paracap.trainer.artifacts.locations import find_model
from paracap.trainer.artifacts.weights import StoredWeights
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.mixture import Mixture, check_weights, short_names


@dataclass(frozen=True)
class Inputs:
    data: Place | None = None  # Shards or captions. Without it, the generated scenes.
    text: Sequence[Place] = ()
    start: Path | None = None  # A MODEL or a RUN.
    images: Path | None = None  # The pictures, if `data` names captions.
    reuse: Sequence[Place] = ()  # Shards that may hold the features of those pictures.
    more_data: Sequence[Place] = ()  # What a repeated --data names after the first.
    weights: Sequence[float] = ()  # One for each data set, or none.
    reading: ReadOptions = NO_OPTIONS  # How to read the caption files.
    trains_on_data: bool = True  # Otherwise `data` is optional, and so are its splits.

    def for_recipe(self, recipe: Recipe) -> "Inputs":
        """Without pairs to train on, a folder of pictures alone is a data set too."""
        if recipe.trains_on_data:
            return self
        return replace(self, data=self.data or self.images, trains_on_data=False)

    @property
    def has_bare_pictures(self) -> bool:
        return not self.trains_on_data and self.images is not None and self.data is self.images

    @property
    def text_files(self) -> dict[int, Path]:
        """The corpora that are not shards yet, by their positions."""
        return {
            number: place
            for number, place in enumerate(self.text)
            if isinstance(place, Path) and place.exists() and not (place / MANIFEST).exists()
        }

    @property
    def all_data(self) -> list[Place]:
        return [] if self.data is None else [self.data, *self.more_data]

    @property
    def caption_files(self) -> dict[int, Path]:
        """The caption files and folders among the data sets, by their positions."""
        return {
            number: place
            for number, place in enumerate(self.all_data)
            if isinstance(place, Path)
            and (place.exists() or self.images)
            and not (place / MANIFEST).exists()
        }

    def given_shards(self) -> Mixture | None:
        """Open the data sets that are shards already, and check that they fit together."""
        places = [one for n, one in enumerate(self.all_data) if n not in self.caption_files]
        return Mixture(places) if places else None

    def mixture(self, shards: Sequence[Place], extractor: Identity | None = None) -> Mixture:
        """Open the shards of all data sets, under the names that the user knows them by."""
        return Mixture(shards, self.weights, short_names(self.all_data), extractor)

    def check(self, report_split: str) -> dict[str, Any]:
        """Find faults before any work. Returns each input's name and fingerprint, by its flag."""
        check_weights(self.weights, len(self.all_data))
        found: dict[str, Any] = {"data": [], "text": [], "from": []}
        shards = self.given_shards()
        for flag, datasets in (
            ("data", shards.datasets if shards else []),
            ("text", self.corpora()),
        ):
            for dataset in datasets:
                wanted = ["train", "val", report_split]
                known = [name for name in wanted[:2] if name in dataset.manifest.splits]
                if flag == "text":
                    wanted = ["train", *known]
                elif not self.trains_on_data:
                    wanted = [name for name in wanted if name in dataset.manifest.splits]
                dataset.check_files(wanted)
                found[flag].append([dataset.full_name, dataset.manifest.fingerprint])
        if self.more_data:
            spelt = " ".join(f"{weight:.15g}" for weight in self.weights)
            found["data-weights"] = [[spelt, spelt]] if spelt else []
        if self.start is not None:
            name = str(self.start.resolve() if self.start.exists() else self.start)
            found["from"].append([name, StoredWeights(find_model(self.start, None)).checksum()])
        return found

    def corpora(self) -> list[Dataset]:
        """Open the corpora that are shards already."""
        files = self.text_files
        return [Dataset(place) for number, place in enumerate(self.text) if number not in files]

    def first_model(self) -> Path | None:
        """Find the folder of the model to start from."""
        return None if self.start is None else find_model(self.start, None)


def require_unchanged(found: dict[str, Any], data: Mixture, corpora: Sequence[Dataset]) -> None:
    """Stop if shards were updated after `Inputs.check` had `found` them, and before this rank."""
    for flag, datasets in (("data", data.datasets), ("text", corpora)):
        for (_, fingerprint), dataset in zip(found[flag], datasets, strict=False):
            if dataset.manifest.fingerprint != fingerprint:
                raise updated_error(dataset.name)

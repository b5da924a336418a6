"""What a training starts from: its data, its text corpora, and perhaps a trained model."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from data_shards.dataset import Dataset
from data_shards.extractors.base import require_same
from data_shards.files import file_sha256
from data_shards.storage import Place
from trainer.inference.locations import WEIGHTS, find_model
from trainer.inference.model_folder import TrainedModel, load_model
from trainer.recipes.schema import Recipe
from trainer.training.corpus import Corpus

log = logging.getLogger(__name__)

_DROPOUTS = {"dropout", "lstm_dropout"}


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
            found["from"].append([str(self.start.resolve()), file_sha256(weights)])
        return found

    def corpus(self, recipe: Recipe, data: Place) -> Corpus:
        return Corpus(Dataset(data), recipe.data, [Dataset(place) for place in self.text])

    def first_model(self) -> TrainedModel | None:
        return None if self.start is None else load_model(find_model(self.start, None), "cpu")


def fit_recipe(recipe: Recipe, model: TrainedModel | None) -> Recipe:
    """The model to start from fixes the shape and the tokenizer, and gives the other defaults."""
    if model is None:
        return recipe
    inherited = {
        "model": asdict(model.network.shape),
        "tokenizer": {"kind": model.tokenizer.kind, **asdict(model.tokenizer.normalize)},
        "decoding": asdict(model.decoding),
    }
    sections = {}
    for name, values in inherited.items():
        section = getattr(recipe, name)
        free = section.model_fields_set & (values.keys() if name == "decoding" else _DROPOUTS)
        fixed = {key: values[key] for key, _ in section if key in values.keys() - free}
        for key in sorted(section.model_fields_set & fixed.keys()):
            if getattr(section, key) != fixed[key]:
                log.warning(f"{name}.{key} is {fixed[key]}, as in the model of --from.")
        sections[name] = section.model_copy(update=fixed)
    return recipe.model_copy(update=sections)


def require_same_features(model: TrainedModel | None, dataset: Dataset) -> None:
    if model is not None:
        require_same(model.extractor, dataset.extractor, dataset.name)

"""The size of the model that a training will build, read from configs and never from weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paracap.data_shards.extractors.base import PICTURE_KEYS, PICTURES
from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.data_shards.extractors.vision_language.geometry import picture_geometry
from paracap.trainer.artifacts.hub_models import download_config, is_hub_name
from paracap.trainer.artifacts.locations import find_model, read_config
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.models.shared.settings import ModelSettings
from paracap.trainer.models.shared.size import joint_size
from paracap.trainer.models.sizes import ModelSize
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.planning.amounts import Amounts
from paracap.trainer.training.warm_start import FIXED_BY_WEIGHTS, needs_pictures, picture_settings

# For the papers' model, until its tokenizer is trained and its features are extracted.
_USUAL_WORDS, _USUAL_FEATURE_SIZE, _USUAL_REGIONS = 10_000, 768, 17


@dataclass(frozen=True)
class StartConfig:
    """What is known of the model of --from without its weights."""

    folder: Path
    record: dict[str, Any]

    @classmethod
    def read(cls, start: Path) -> "StartConfig":
        folder = download_config(str(start)) if is_hub_name(start) else find_model(start, None)
        return cls(folder, read_config(folder))

    @property
    def base(self) -> Checkpoint | None:
        """The vision-language model, if it is one."""
        if self.record["kind"] != "pretrained":
            return None
        if named := self.record["architecture"].get("base"):
            return Checkpoint.find_config(named["name"], named["revision"])
        return Checkpoint.find_config(str(self.folder.resolve()))


def model_size(recipe: Recipe, start: StartConfig | None, amounts: Amounts) -> ModelSize:
    if start and (base := start.base):
        return _pretrained_size(recipe, start, base, amounts)
    known = start.record["architecture"] if start else {}
    layers = {key: value for key, value in known.items() if key in ModelSettings.model_fields}
    return joint_size(
        recipe.model.model_copy(update=layers),
        known.get("vocabulary_size", _USUAL_WORDS),
        (amounts.extractor or {}).get("feature_size") or _USUAL_FEATURE_SIZE,
        amounts.regions or _USUAL_REGIONS,
    )


def _pretrained_size(
    recipe: Recipe, start: StartConfig, base: Checkpoint, amounts: Amounts
) -> ModelSize:
    # These import transformers, which takes seconds.
    from paracap.data_shards.extractors.vision_language.storing import LARGEST_VECTORS
    from paracap.trainer.models.pretrained.size import pretrained_size

    settings = recipe.pretrained or PretrainedSettings()
    if start.record["parts"]:
        fixed = {key: start.record["architecture"][key] for key in FIXED_BY_WEIGHTS}
        settings = settings.model_copy(update=fixed)
    given = (amounts.extractor or start.record["extractor"] or {}) | picture_settings(recipe)
    resolution, tiles = map(given.get, PICTURE_KEYS)
    picture = picture_geometry(
        base.load_config(), base.family, resolution, bool(tiles), amounts.photo
    )
    if amounts.extractor:
        sees_pictures = amounts.extractor["kind"] == PICTURES
    else:
        sees_pictures = needs_pictures(recipe) or picture.stored_bytes > LARGEST_VECTORS
    return pretrained_size(base, settings, picture, sees_pictures)

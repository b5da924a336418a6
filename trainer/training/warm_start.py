"""Fitting a recipe to the model that `--from` names, and checking that it can start from it."""

import logging
from dataclasses import asdict

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import differences, require_same
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.recipes.schema import Recipe

log = logging.getLogger(__name__)


def fit_recipe(recipe: Recipe, model: ModelInfo | None) -> Recipe:
    """Take the architecture and the tokenizer from the model, and its other defaults too."""
    if model is None:
        return recipe
    inherited = {
        "model": model.spec.architecture(),
        "tokenizer": {"kind": model.tokenizer.kind, **asdict(model.tokenizer.normalize)},
        "decoding": asdict(model.decoding),
    }
    if recipe.teaches_words:  # The new sentences may be longer.
        del inherited["decoding"]["max_length"]
    sections = {}
    for name, values in inherited.items():
        section = getattr(recipe, name)
        changeable = {key for key in values if name == "decoding" or key.endswith("dropout")}
        free = section.model_fields_set & changeable
        fixed = {key: values[key] for key, _ in section if key in values.keys() - free}
        for key in sorted(section.model_fields_set & fixed.keys()):
            if getattr(section, key) != fixed[key]:
                log.warning(f"{name}.{key} is {fixed[key]}, as in the model of --from.")
        sections[name] = section.model_copy(update=fixed)
    return recipe.model_copy(update=sections)


def check_features(model: ModelInfo | None, recipe: Recipe, dataset: Dataset) -> None:
    """Refuse to start with a reward, unless the model can already caption these features."""
    if model is None:
        return
    by_stage = ([t for t in stage.tasks.classes() if t.reads_pictures] for stage in recipe.stages)
    first = next(filter(None, by_stage), [])
    by_reward_alone = bool(first) and all(task.generates for task in first)
    if by_reward_alone and first[0].ability not in model.abilities:
        raise UserError(
            "The model of --from was last trained on text alone, and a reward cannot teach it to "
            "caption. Let it learn captions first: --recipe adapt"
        )
    if not differences(model.extractor, dataset.extractor):
        return
    if by_reward_alone:
        try:
            require_same(model.extractor, dataset.extractor, dataset.name)
        except UserError as error:
            raise UserError(f"{error} Or let it learn those features: --recipe adapt") from None
    log.info("The extractor is another than the model's, so its image embedding starts afresh.")

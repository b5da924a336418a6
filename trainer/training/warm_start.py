"""Fitting a recipe to the model that `--from` names, and checking that it can start from it."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import (
    PICTURE_KEYS,
    PICTURES,
    describe,
    differences,
    require_same,
    stored_picture_size,
)
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.artifacts.model_folder import load_info
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.models.protocols import ModelSpec
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.settings import Section
from paracap.trainer.training.data.bridging import bridge_spec
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.text_stats import TrainingText

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Section)
# The keys of a pretrained model that cannot change while it has weights apart from its base.
FIXED_BY_WEIGHTS = ("train", "vision", "lora_rank", "lora_alpha")


def fit_to_start(
    recipe: Recipe, inputs: Inputs, start: Path | None
) -> tuple[Recipe, ModelInfo | None]:
    """Describe the model in the folder `start`, and return the recipe as it applies to it."""
    first = load_info(start) if start else None
    recipe = fit_recipe(recipe, first, bool(start and read_config(start)["parts"]))
    if first and recipe.pretrained:
        if inputs.data is None:
            raise UserError("A pretrained model needs your own pictures. Give --data.")
        pretrained_spec(recipe.pretrained, first)
    return recipe, first


def fit_recipe(recipe: Recipe, model: ModelInfo | None, has_own_weights: bool = True) -> Recipe:
    """Take the architecture and the tokenizer from the model, and its other defaults too.

    A pretrained model `has_own_weights` if they are not yet merged into its base.
    """
    is_pretrained = model is not None and model.spec.kind == "pretrained"
    if recipe.pretrained and not is_pretrained:
        raise UserError(
            "The recipe is for a pretrained vision-language model. Name one, such as: "
            "--from HuggingFaceTB/SmolVLM-256M-Instruct"
        )
    if recipe.data.augment and not is_pretrained:
        raise UserError(
            "data.augment changes pictures, and the papers' model reads only stored features. "
            "Leave it out, or start from a pretrained model."
        )
    if model is None:
        return recipe
    decoding, architecture = asdict(model.decoding), model.spec.architecture()
    if recipe.teaches_words:  # The new sentences may be longer.
        del decoding["max_length"]
    sections: dict[str, Section] = {"decoding": _inherit(recipe.decoding, decoding, decoding)}
    if is_pretrained:
        check_pretrained_recipe(recipe)
        prompts = [key for key in architecture if key.endswith("prompt")]
        fixed = FIXED_BY_WEIGHTS if has_own_weights else ()
        known = {key: architecture[key] for key in [*prompts, *fixed]}
        own = recipe.pretrained or PretrainedSettings()
        sections["pretrained"] = _inherit(own, known, prompts, "pretrained")
    else:
        tokenizer = {"kind": model.tokenizer.kind, **asdict(model.tokenizer.normalize)}
        dropouts = [key for key in architecture if key.endswith("dropout")]
        sections["model"] = _inherit(recipe.model, architecture, dropouts, "model")
        sections["tokenizer"] = _inherit(recipe.tokenizer, tokenizer, (), "tokenizer")
    return recipe.model_copy(update=sections)


def _inherit(
    section: S, values: Mapping[str, Any], changeable: Collection[str], name: str = ""
) -> S:
    """Put a model's values into a section. The recipe's own win only for `changeable` keys."""
    free = section.model_fields_set & set(changeable)
    fixed = {key: values[key] for key, _ in section if key in values.keys() - free}
    for key in sorted(section.model_fields_set & fixed.keys()):
        if getattr(section, key) != fixed[key]:
            log.warning(f"{name}.{key} is {fixed[key]}, as in the model of --from.")
    return section.model_copy(update=fixed)


def check_pretrained_recipe(recipe: Recipe) -> None:
    if recipe.has_bridge:
        raise UserError(
            "The bridge task is for a model that is trained from scratch. A pretrained one learns "
            "from --text by paraphrasing, as its default recipe does. Leave out --recipe."
        )
    for stage in recipe.stages:
        if stage.text_encoder:
            raise UserError(
                f"Stage {stage.name} has the image-to-text constraint, which trains an image "
                "encoder against a text encoder. A pretrained model has no such pair, so it would "
                "have nothing to train. Add "
                f"--set stages.{stage.name}.tasks.caption.constraint=null"
            )
        if stage.transfer not in ("both", "none"):
            raise UserError(
                f"Stage {stage.name} transfers the {stage.transfer}, but a pretrained model has no "
                f"separate one. Set stages.{stage.name}.transfer to both or none."
            )
    if recipe.running.compile:
        raise UserError("A pretrained model cannot be compiled. Add --set running.compile=false")
    for name in ("model", "tokenizer"):
        if (section := getattr(recipe, name)).model_dump() != type(section)().model_dump():
            log.warning(f"The recipe's {name} keys are not used: a pretrained model has its own.")


def model_spec(recipe: Recipe, first: ModelInfo | None, text: TrainingText) -> ModelSpec:
    """Describe the model that a recipe trains on an extractor's features."""
    extractor = text.corpus.data.extractor
    if first and recipe.pretrained:
        size = stored_picture_size(extractor)
        return replace(pretrained_spec(recipe.pretrained, first), picture_size=size)
    return JointSpec(
        recipe.model,
        text.tokenizer,
        extractor["feature_size"],
        bridge_spec(recipe, first, text.corpus),
    )


def pretrained_spec(settings: PretrainedSettings, first: ModelInfo) -> Any:
    """Return the spec of the model of --from under a recipe's settings, whose prompts it checks."""
    spec: Any = first.spec
    spec = replace(spec, settings=settings)
    spec.collator.check_prompts()
    return spec


def picture_settings(recipe: Recipe) -> dict[str, Any]:
    """Return the keys of an extractor's identity that the recipe sets."""
    values = {key: getattr(recipe.pretrained, key, None) for key in PICTURE_KEYS}
    return {key: value for key, value in values.items() if value is not None}


def needs_pictures(recipe: Recipe) -> bool:
    """Say whether the shards must hold pictures, since stored vectors would go out of date."""
    return bool(recipe.data.augment) or getattr(recipe.pretrained, "vision", "frozen") != "frozen"


def check_features(model: ModelInfo | None, recipe: Recipe, dataset: Dataset) -> None:
    """Refuse shards that the model cannot read, or on which it would have to start by a reward."""
    if dataset.extractor["kind"] == PICTURES and not recipe.pretrained:
        raise UserError(
            f"{dataset.name} holds pictures, which only a pretrained model reads. Name one with "
            "--from, or make the shards with another --extractor."
        )
    if model is None:
        return
    if recipe.pretrained:
        _require_own_vision_side(model, recipe, dataset)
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


def _require_own_vision_side(model: ModelInfo, recipe: Recipe, dataset: Dataset) -> None:
    from paracap.data_shards.extractors.vision_language.picture_size import set_picture_size
    from paracap.data_shards.extractors.vision_language.tower import VisionTower

    spec: Any = model.spec
    found, wanted = dataset.extractor, model.extractor
    if found["kind"] == PICTURES:
        wanted = found
        set_picture_size(spec.base.load_processor(), spec.base, found["resolution"], found["tiles"])
    elif needs_pictures(recipe):
        raise UserError(
            f"{dataset.name} holds stored features, and a recipe that trains the vision side or "
            "augments needs the pictures. Give --data your caption file, or make the shards with: "
            f"--extractor {spec.base.name} --store pictures"
        )
    elif wanted["kind"] == PICTURES:
        wanted = VisionTower(spec.base, wanted["resolution"], wanted["tiles"], "cpu").identity
    if found["kind"] == wanted["kind"]:  # The model takes whichever size the shards have.
        wanted = wanted | {key: found.get(key) for key in PICTURE_KEYS}
    wanted = wanted | picture_settings(recipe)
    if different := differences(wanted, found):
        raise UserError(
            f"{dataset.name} holds features from {describe(found)}, and a pretrained model reads "
            f"only those of its own vision side; they differ in: {', '.join(different)}. Give "
            f"--data your caption file, or make the shards with: {describe(wanted)}"
        )
    tiles = "with" if found["tiles"] else "without"
    log.info(f"Pictures: {found['resolution']} pixels, {tiles} tiles.")

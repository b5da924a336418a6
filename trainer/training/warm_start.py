"""Fitting a trained model to other data: its settings and its weights."""

import logging
from dataclasses import asdict, replace

import torch

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import differences, require_same
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.locations import can_do
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.recipes.schema import Recipe

log = logging.getLogger(__name__)

_DROPOUTS = {"dropout", "lstm_dropout"}


def fit_recipe(recipe: Recipe, model: TrainedModel | None) -> Recipe:
    """The model to start from fixes the shape and the tokenizer, and gives the other defaults."""
    if model is None:
        return recipe
    inherited = {
        "model": asdict(model.network.shape),
        "tokenizer": {"kind": model.tokenizer.kind, **asdict(model.tokenizer.normalize)},
        "decoding": asdict(model.decoding),
    }
    if teaches_text(recipe):  # The new sentences may be longer.
        del inherited["decoding"]["max_length"]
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


def teaches_text(recipe: Recipe) -> bool:
    return any(list(stage.tasks.chosen()) != ["self_critical"] for stage in recipe.stages)


def check_features(model: TrainedModel | None, recipe: Recipe, dataset: Dataset) -> None:
    if model is None:
        return
    pictured = [s.tasks for s in recipe.stages if s.tasks.caption or s.tasks.self_critical]
    by_reward_alone = bool(pictured) and not pictured[0].caption
    if by_reward_alone and not can_do(model.tasks, "caption"):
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


@torch.no_grad()
def adapted(model: TrainedModel, fresh: TrainedModel) -> TrainedModel:
    """`model` in the shape of `fresh`, which gives the weights that it lacks."""
    known, weights = model.network.state_dict(), fresh.network.state_dict()
    same_features = not differences(model.extractor, fresh.extractor)
    for name, old in known.items():
        if name.startswith("image_embedding") and not same_features:
            continue
        new = weights[name] = weights[name].clone()
        new[: len(old)] = old
        # A new word starts as unlikely as the rarest, so the first captions stay as they were.
        if name.startswith("decoder.softmax"):
            new[len(old) :] = old.mean(0) if old.ndim > 1 else old.min()
    network = JointModel(fresh.network.shape)
    network.load_state_dict(weights)
    # Its text encoder, if it had one, lies in another run.
    return replace(fresh, network=network, constraint=None)

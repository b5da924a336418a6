"""What a recipe with the bridge needs of its inputs: one SigLIP for all, and its statistics."""

import logging
from collections.abc import Sequence

import numpy as np

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import DEFAULT_EXTRACTOR, check_text_tower
from paracap.data_shards.extractors.base import differences
from paracap.data_shards.extractors.judge import unit_length
from paracap.data_shards.format.records import Identity
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.models.shared.bridge import Array, BridgeSpec, BridgeStatistics
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.corpus import Corpus
from paracap.trainer.training.data.inputs import Inputs

log = logging.getLogger(__name__)

AVERAGED = 2000  # Pictures or sets. More would hardly move a mean.
FEWEST_PICTURES = 20  # The mean of fewer says more about their subjects than about the offset.
ENOUGH_SENTENCES = 5000


def tower_name(recipe: Recipe, inputs: Inputs, first: ModelInfo | None) -> str:
    """Name the SigLIP that is to read both the pictures and the sentences."""
    if recipe.bridge.extractor:
        return recipe.bridge.extractor
    shards = inputs.given_shards()
    known = [shards.extractor if shards else None, *(one.text_tower for one in inputs.corpora())]
    for identity in filter(None, [*known, first.extractor if first else None]):
        if identity.get("local"):
            raise UserError(
                f"The extractor is a local folder, {identity['name']}. Say where it is now, with "
                "--set bridge.extractor=DIR"
            )
        return identity["name"]
    return DEFAULT_EXTRACTOR


def check_bridge_inputs(recipe: Recipe, inputs: Inputs, first: ModelInfo | None) -> None:
    """Find faults before any vector is made."""
    if not inputs.text:
        raise UserError("The bridge learns from sentences. Give --text a file with one a line.")
    if recipe.trains_on_data and inputs.data is None:
        raise UserError("The recipe also learns from pairs. Give --data, or take recipe text-only.")
    shards, name = inputs.given_shards(), tower_name(recipe, inputs, first)
    corpora = inputs.corpora()
    if shards and shards.extractor["kind"] != "grid":
        check_text_tower(shards.extractor["name"])
    # With its vectors made, the SigLIP itself need not be at hand.
    if inputs.text_files or not all(one.text_tower for one in corpora):
        check_text_tower(name)
    for corpus in corpora:
        if not corpus.text_tower:
            raise UserError(
                f"{corpus.name} holds no vectors of its sentences. Give --text their file, or make "
                f"the shards again in a new folder, with: --text --vectors 2 --extractor {name}"
            )
    if shards:
        require_one_tower(shards.extractor, corpora)


def require_one_tower(extractor: Identity, corpora: Sequence[Dataset]) -> None:
    for corpus in corpora:
        assert corpus.text_tower
        if corpus.text_tower["picture_weights"] != extractor.get("weights"):
            raise UserError(
                f"The sentences' vectors in {corpus.name} come from {corpus.text_tower['name']}, "
                f"and the pictures' features from {extractor['name']}. Make both with one SigLIP."
            )


def bridge_spec(recipe: Recipe, first: ModelInfo | None, corpus: Corpus) -> BridgeSpec | None:
    """Describe the run's bridge. That of the model of --from stays as long as it fits the data."""
    settings, data = recipe.bridge, corpus.data
    inherited: BridgeSpec | None = None
    if first and not differences(first.extractor, data.extractor):
        inherited = getattr(first.spec, "bridge", None)
    if not recipe.has_bridge:
        return inherited
    require_one_tower(data.extractor, corpus.corpora)
    _warn_of_little_text(corpus)
    if inherited and recipe.stages[0].transfer in ("both", "encoder"):
        return inherited
    statistics = _measure(corpus, settings.stored_sentences)
    has_mean, stored = statistics.picture_mean is not None, len(statistics.sentences)
    if not (has_mean or stored):
        raise UserError(
            "With bridge.stored_sentences at 0, only pictures can show how to read one. Give "
            "--images a folder of some, which need no captions."
        )
    return BridgeSpec(settings.tokens, settings.sharpness, stored, has_mean, False, statistics)


def _warn_of_little_text(corpus: Corpus) -> None:
    samples = (sample for split in corpus.extra for sample in split.texts(ENOUGH_SENTENCES))
    if (count := sum(len(sample.captions) for sample in samples)) < ENOUGH_SENTENCES:
        log.warning(
            f"--text has only {count:,} sentences to train on. A model needs about "
            f"{ENOUGH_SENTENCES:,} or more to learn their language."
        )


def _measure(corpus: Corpus, stored: int) -> BridgeStatistics:
    sentences = _unit_vectors(corpus.extra, max(stored, AVERAGED), None)
    splits = [
        dataset.split(name)
        for dataset in corpus.data.datasets
        for name in [name for name in ("train", "val") if name in dataset.manifest.splits][:1]
    ]
    pictures = _unit_vectors(splits, AVERAGED, 1) if splits else None
    if pictures is not None and len(pictures) < FEWEST_PICTURES:
        log.warning(
            f"{len(pictures)} picture(s) cannot show the offset between pictures and text, so it "
            f"is not used. Give at least {FEWEST_PICTURES}."
        )
        pictures = None
    kept = np.linspace(0, len(sentences) - 1, min(stored, len(sentences))).astype(int)
    mean = None if pictures is None else pictures.mean(0)
    return BridgeStatistics(sentences.mean(0), mean, sentences[kept])


def _unit_vectors(splits: Sequence[Split], most: int, rows: int | None) -> Array:
    """Read the first `rows` vectors of about `most` samples, from each split by its size."""
    total = sum(map(len, splits))
    shares = (range(min(len(split), -(-most * len(split) // total))) for split in splits)
    samples = (
        s for split, own in zip(splits, shares, strict=True) for s in split.stored(own, True)
    )
    return unit_length(np.concatenate([s.regions.features[:rows] for s in samples if s.regions]))

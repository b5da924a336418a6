"""A run's tokenizer: a new one, or that of --from with the new data's words."""

import logging

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.normalization import Normalizer
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.text import train_tokenizer
from paracap.trainer.text.tokenizer import SPECIAL_IDS, Tokenizer
from paracap.trainer.text.words import WordTokenizer
from paracap.trainer.training.data.corpus import Corpus

log = logging.getLogger(__name__)


def choose_tokenizer(first: ModelInfo | None, recipe: Recipe, corpus: Corpus) -> Tokenizer:
    return _grown_tokenizer(first, recipe, corpus) if first else _new_tokenizer(recipe, corpus)


def _grown_tokenizer(model: ModelInfo, recipe: Recipe, corpus: Corpus) -> Tokenizer:
    """Add the new words. Pieces spell any word already, and a reward cannot teach one."""
    if not (recipe.teaches_words and isinstance(model.tokenizer, WordTokenizer)):
        return model.tokenizer
    grown = model.tokenizer.extended(corpus.sentences(), recipe.tokenizer.min_count)
    log.info(f"The model's vocabulary gains {len(grown) - len(model.tokenizer):,} words.")
    return grown


def _new_tokenizer(recipe: Recipe, corpus: Corpus) -> Tokenizer:
    wanted = recipe.tokenizer
    normalize = Normalizer(wanted.lowercase, wanted.strip_punctuation, not wanted.strip_punctuation)
    tokenizer = train_tokenizer(
        wanted.kind, corpus.sentences(), normalize, wanted.min_count, wanted.size
    )
    if len(tokenizer) == len(SPECIAL_IDS):
        raise UserError("No word is frequent enough for the vocabulary. Lower tokenizer.min_count.")
    return tokenizer

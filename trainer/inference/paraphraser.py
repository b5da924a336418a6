"""Paraphrasing with the weights that were last trained for it."""

import logging
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.trainer.artifacts.locations import find_model
from paracap.trainer.artifacts.model_folder import load_model
from paracap.trainer.inference.generation import Candidate, from_sentences, require_sentences

log = logging.getLogger(__name__)


def paraphrase(
    path: Path, sentences: list[str], device: str | None, **options: Any
) -> list[list[Candidate]]:
    model = load_model(find_model(path, "paraphrase"), device)
    for number, sentence in enumerate(sentences, 1):
        if not model.tokenizer.encode(sentence):
            raise UserError(f"Sentence {number} ('{sentence}') has no words. Give it some.")
        encode, unknown_id = model.tokenizer.encode, model.tokenizer.unknown_id
        if unknown := [word for word in sentence.split() if unknown_id in encode(word)]:
            log.warning(f"The model does not know these words: {' '.join(unknown)}")
    encoded = map(model.tokenizer.encode, sentences)
    found = from_sentences(model, encoded, model.decoding.changed(**options))
    return [require_sentences(some, f"sentence {n}") for n, some in enumerate(found, 1)]

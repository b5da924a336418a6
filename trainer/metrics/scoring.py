"""Scoring raw captions with all the metrics."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.normalization import for_scoring
from paracap.trainer.metrics.bleu import bleu, bleu_statistics
from paracap.trainer.metrics.cider import DocumentFrequencies, cider_d
from paracap.trainer.metrics.meteor import MeteorUnavailableError, meteor_score
from paracap.trainer.metrics.ngrams import Floats, Words, count_ngrams, hash_word, in_batches
from paracap.trainer.metrics.rouge import rouge_l
from paracap.trainer.metrics.spice import SpiceUnavailableError, spice_score
from paracap.trainer.metrics.tokenization import tokenize_captions

log = logging.getLogger(__name__)

Tokens = list[str]

_ORDER = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr", "SPICE")
_ONE_IMAGE = (
    "it weighs words by how rare they are among the scored images, so it needs two or more."
)


@dataclass(frozen=True)
class Scores:
    """`values` has pycocoevalcap's keys, order and scale. `missing` says why a metric is absent."""

    values: dict[str, float]
    missing: dict[str, str]

    def report_missing(self) -> dict[str, float]:
        """Warn of each missing metric, and return the others."""
        for name, cause in self.missing.items():
            log.warning(f"{name} is missing: {cause}")
        return self.values


def score_captions(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    meteor: bool = False,
    spice: bool = False,
    by_character: bool = True,
) -> Scores:
    """Score one candidate for each image against that image's references."""
    candidate_tokens, reference_tokens = _tokens(candidates, references, by_character)
    statistics = _statistics(candidate_tokens, reference_tokens)
    scores = scores_from_means(statistics.mean(0), len(statistics))
    values, missing = scores.values, scores.missing

    def ask_java(name: str, score: Callable[[list[str], list[list[str]]], float]) -> None:
        try:
            values[name] = score(
                [" ".join(tokens) for tokens in candidate_tokens],
                [[" ".join(tokens) for tokens in group] for group in reference_tokens],
            )
        except (MeteorUnavailableError, SpiceUnavailableError) as error:
            missing[name] = str(error)

    if meteor:
        ask_java("METEOR", meteor_score)
    if spice:
        ask_java("SPICE", spice_score)
    return Scores({name: values[name] for name in _ORDER if name in values}, missing)


def image_statistics(
    candidates: Sequence[str], references: Sequence[Sequence[str]], by_character: bool
) -> Floats:
    """Return [images, 12]: each image's statistics for BLEU, its ROUGE-L and its CIDEr-D."""
    return _statistics(*_tokens(candidates, references, by_character))


def scores_from_means(means: Floats, images: int) -> Scores:
    """Compute the scores from the means of `image_statistics` over some images."""
    bleus = bleu((means[:-2] * images).round()).tolist()
    values = {f"Bleu_{order}": score for order, score in enumerate(bleus, 1)}
    values["ROUGE_L"], cider = means[-2:].tolist()
    if images == 1:
        return Scores(values, {"CIDEr": _ONE_IMAGE})
    return Scores(values | {"CIDEr": cider}, {})


def _tokens(
    candidates: Sequence[str], references: Sequence[Sequence[str]], by_character: bool
) -> tuple[list[Tokens], list[list[Tokens]]]:
    _check(candidates, references)

    def tokenized(captions: Iterable[str]) -> list[Tokens]:
        return tokenize_captions([for_scoring(caption, by_character) for caption in captions])

    all_references = iter(tokenized(chain.from_iterable(references)))
    return tokenized(candidates), [list(islice(all_references, len(group))) for group in references]


def _statistics(candidates: list[Tokens], references: list[list[Tokens]]) -> Floats:
    made = [[_hashed(tokens)] for tokens in candidates]
    true = [list(map(_hashed, group)) for group in references]
    frequencies, bleus, ciders = DocumentFrequencies.of(true), [], []
    for counts in map(count_ngrams, in_batches(made), in_batches(true)):
        bleus.append(bleu_statistics(counts)[:, 0])
        ciders.append(cider_d(counts, frequencies))
    rouges = list(map(rouge_l, candidates, references))
    return np.column_stack([np.concatenate(bleus), rouges, np.concatenate(ciders)])


def _hashed(tokens: Tokens) -> Words:
    """Hash the words. pycocoevalcap's BLEU and CIDEr split "1 1/2", though its ROUGE-L does not."""
    text = " ".join(tokens)
    # A tuple, since a corpus of lists makes the garbage collector walk torch's whole heap.
    return tuple(map(hash_word, tokens if text.isascii() else text.split()))


def _check(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> None:
    if len(candidates) != len(references):
        raise UserError(
            f"There are {len(candidates)} captions to score but references for "
            f"{len(references)} images. Give exactly one caption for each image."
        )
    if not candidates:
        raise UserError("There are no captions to score. Give at least one image.")
    for index, group in enumerate(references):
        if isinstance(group, str) or not group:
            raise UserError(
                f"The image at index {index} needs a list of one or more reference captions."
            )

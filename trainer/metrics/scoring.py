"""All the metrics, from raw captions."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.normalization import space_out
from paracap.trainer.metrics.bleu import bleu, bleu_counts
from paracap.trainer.metrics.cider import cider_d
from paracap.trainer.metrics.meteor import MeteorUnavailableError, meteor_score
from paracap.trainer.metrics.ngrams import Floats, count_corpus
from paracap.trainer.metrics.rouge import rouge_l
from paracap.trainer.metrics.spice import SpiceUnavailableError, spice_score
from paracap.trainer.metrics.tokenization import tokenize_captions

log = logging.getLogger(__name__)

Tokens = list[str]


@dataclass(frozen=True)
class Scores:
    """`values` has pycocoevalcap's keys, order and scale. `missing` says why a metric is absent."""

    values: dict[str, float]
    missing: dict[str, str]


def score_captions(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    meteor: bool = False,
    spice: bool = False,
    by_character: bool = False,
) -> Scores:
    """Score one candidate for each image against that image's references."""
    candidate_tokens, reference_tokens = _tokens(candidates, references, by_character)
    statistics = _statistics(candidate_tokens, reference_tokens)
    *bleus, rouge, cider = scores_from_means(statistics.mean(0), len(statistics)).items()
    values, missing = dict(bleus), {}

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
    values.update([rouge, cider])
    if spice:
        ask_java("SPICE", spice_score)
    return Scores(values, missing)


def image_statistics(
    candidates: Sequence[str], references: Sequence[Sequence[str]], by_character: bool
) -> Floats:
    """[images, 12]: each image's counts for BLEU, its ROUGE-L and its CIDEr-D."""
    return _statistics(*_tokens(candidates, references, by_character))


def scores_from_means(means: Floats, images: int) -> dict[str, float]:
    """From the means of `image_statistics` over some images."""
    *counts, rouge, cider = means.tolist()
    bleus = bleu([round(count * images) for count in counts])
    return {**{f"Bleu_{n}": s for n, s in enumerate(bleus, 1)}, "ROUGE_L": rouge, "CIDEr": cider}


def _tokens(
    candidates: Sequence[str], references: Sequence[Sequence[str]], by_character: bool
) -> tuple[list[Tokens], list[list[Tokens]]]:
    _check(candidates, references)
    if by_character:
        candidates = list(map(space_out, candidates))
        references = [list(map(space_out, group)) for group in references]
    elif any(space_out(group[0]) != group[0] for group in references):
        log.warning("Chinese, Japanese and Thai score near 0 as whole words. Add --by-character.")
    all_references = iter(tokenize_captions(list(chain.from_iterable(references))))
    grouped = [list(islice(all_references, len(group))) for group in references]
    return tokenize_captions(candidates), grouped


def _statistics(candidates: list[Tokens], references: list[list[Tokens]]) -> Floats:
    corpus = count_corpus(
        [_split_fully(tokens) for tokens in candidates],
        [[_split_fully(tokens) for tokens in group] for group in references],
    )
    rouges = list(map(rouge_l, candidates, references))
    return np.column_stack([bleu_counts(corpus), rouges, cider_d(corpus)])


def _split_fully(tokens: list[str]) -> list[str]:
    """pycocoevalcap's BLEU and CIDEr split "1 1/2" at its no-break space. Its ROUGE-L does not."""
    text = " ".join(tokens)
    return tokens if text.isascii() else text.split()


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

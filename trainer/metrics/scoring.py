"""All the metrics, from raw captions."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import fmean

from data_shards.errors import UserError
from data_shards.tokenizers.words import space_out
from trainer.metrics.bleu import bleu
from trainer.metrics.cider import cider_d
from trainer.metrics.meteor import MeteorUnavailableError, meteor_score
from trainer.metrics.ngrams import count_corpus
from trainer.metrics.rouge import rouge_l
from trainer.metrics.tokenization import tokenize_captions

log = logging.getLogger(__name__)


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
    by_character: bool = False,
) -> Scores:
    """Score one candidate for each image against that image's references."""
    _check(candidates, references)
    if by_character:
        candidates = list(map(space_out, candidates))
        references = [list(map(space_out, group)) for group in references]
    elif any(space_out(group[0]) != group[0] for group in references):
        log.warning("Chinese, Japanese and Thai score near 0 as whole words. Add --by-character.")
    candidate_tokens = tokenize_captions(candidates)
    all_references = iter(tokenize_captions(list(chain.from_iterable(references))))
    reference_tokens = [list(islice(all_references, len(group))) for group in references]

    corpus = count_corpus(
        [_split_fully(tokens) for tokens in candidate_tokens],
        [[_split_fully(tokens) for tokens in group] for group in reference_tokens],
    )
    values = {f"Bleu_{order}": score for order, score in enumerate(bleu(corpus), start=1)}
    missing = {}
    if meteor:
        try:
            values["METEOR"] = meteor_score(
                [" ".join(tokens) for tokens in candidate_tokens],
                [[" ".join(tokens) for tokens in group] for group in reference_tokens],
            )
        except MeteorUnavailableError as error:
            missing["METEOR"] = str(error)
    values["ROUGE_L"] = fmean(map(rouge_l, candidate_tokens, reference_tokens))
    values["CIDEr"] = float(cider_d(corpus).mean())
    return Scores(values, missing)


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

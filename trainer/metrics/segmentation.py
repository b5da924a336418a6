"""Notice captions that are split into words in another way than their references.

A model that was trained on segmented text writes "sàn_nhà" or "skate@@ board". Against plain
references, its scores then measure the segmenter.
"""

import logging
import re
from collections.abc import Sequence
from itertools import pairwise

from paracap.data_shards.common.normalization import for_scoring, space_out
from paracap.trainer.metrics.tokenization import tokenize

log = logging.getLogger(__name__)

_IMAGES_PROBED = 500
_MARKED_SHARE = 0.1  # Of the captions.
_SPLIT_SHARE = 0.1  # Of the words. English has "skate board" for "skateboard" in far fewer.
_LEAST_SPLITS = 3
_MARKS = {
    "join words with underscores": re.compile(r"[^\W_]_[^\W_]"),
    "mark pieces of words": re.compile(r"\w@@ | ##\w|\u2581\w|\w\+ \w|\w \+\w"),
}


def warn_of_segmentation(
    candidates: Sequence[str], references: Sequence[Sequence[str]], by_character: bool
) -> None:
    made = candidates[:_IMAGES_PROBED]
    true = [text for group in references[:_IMAGES_PROBED] for text in group]
    if not by_character and any(space_out(text) != text for text in true):
        log.warning(
            "With --no-by-character, Chinese, Japanese and Thai score near 0, unless the results "
            "and the references are segmented into words in the same way."
        )
    sides = (("results", made), ("references", true))
    for (name, texts), (other_name, others) in (sides, sides[::-1]):
        if habit := _marks(texts, others) or _splits(texts, others):
            log.warning(
                f"The {name} {habit[0]}, as in {habit[1]!r}, and the {other_name} do not. That "
                "lowers every score. Segment both in the same way, or neither."
            )
            return


def _marks(texts: Sequence[str], others: Sequence[str]) -> tuple[str, str] | None:
    """Describe a segmenter's mark that only `texts` have, with an example."""
    for habit, mark in _MARKS.items():
        marked = list(filter(mark.search, texts))
        theirs = sum(1 for _ in filter(mark.search, others)) / max(len(others), 1)
        if marked and len(marked) / len(texts) > max(_MARKED_SHARE, 5 * theirs):
            return habit, marked[0]
    return None


def _splits(texts: Sequence[str], others: Sequence[str]) -> tuple[str, str] | None:
    """Find out whether `texts` often have two words where `others` only ever have them as one."""
    sentences, theirs = ([tokenize(for_scoring(t)) for t in side] for side in (texts, others))
    words = {word for sentence in theirs for word in sentence}
    pairs = {pair for sentence in theirs for pair in pairwise(sentence)}
    split = [
        " ".join(pair)
        for sentence in sentences
        for pair in pairwise(sentence)
        if pair not in pairs and not words.issuperset(pair)
        if not words.isdisjoint(("".join(pair), "_".join(pair)))
    ]
    if len(split) >= max(_LEAST_SPLITS, _SPLIT_SHARE * sum(map(len, sentences))):
        return "split words into pieces", split[0]
    return None

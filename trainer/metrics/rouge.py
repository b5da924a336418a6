"""ROUGE-L (Lin, 2004) in pycocoevalcap's form."""

from collections.abc import Hashable, Sequence

from paracap.trainer.metrics.ngrams import Sentence

_BETA = 1.2
# pycocoevalcap reads an empty caption as one empty word, so two empty captions match fully.
_EMPTY: Sentence = ("",)


def rouge_l(candidate: Sentence, references: Sequence[Sentence]) -> float:
    """The F-measure of the best precision and the best recall, each over all the references."""
    candidate = candidate or _EMPTY
    positions: dict[Hashable, int] = {}
    for position, token in enumerate(candidate):
        positions[token] = positions.get(token, 0) | 1 << position
    precision = recall = 0.0
    for reference in references:
        reference = reference or _EMPTY
        common = _longest_common_subsequence(positions, len(candidate), reference)
        precision = max(precision, common / len(candidate))
        recall = max(recall, common / len(reference))
    if precision == 0:
        return 0.0
    return (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)


def _longest_common_subsequence(
    positions: dict[Hashable, int], length: int, reference: Sentence
) -> int:
    """Bit-parallel: one integer holds a row of the usual table, with a 0 where the row steps up."""
    all_ones = row = (1 << length) - 1
    for token_positions in filter(None, map(positions.get, reference)):
        matches = row & token_positions
        row = (row + matches) | (row - matches)
    return length - (row & all_ones).bit_count()

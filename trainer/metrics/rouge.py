"""ROUGE-L (Lin, 2004) in pycocoevalcap's form."""

from collections.abc import Sequence

Sentence = Sequence[str]

_BETA = 1.2
# pycocoevalcap reads an empty caption as one empty word, so two empty captions match fully.
_EMPTY: Sentence = ("",)


def rouge_l(candidate: Sentence, references: Sequence[Sentence]) -> float:
    """Return the F-measure of the best precision and the best recall among the references."""
    candidate = candidate or _EMPTY
    positions: dict[str, int] = {}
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


def _longest_common_subsequence(positions: dict[str, int], length: int, reference: Sentence) -> int:
    """Return the length of the longest common subsequence, by the bit-parallel method.

    One integer holds a row of the usual table, with a 0 bit wherever that row steps up.
    """
    all_ones = row = (1 << length) - 1
    for token_positions in filter(None, map(positions.get, reference)):
        matches = row & token_positions
        row = (row + matches) | (row - matches)
    return length - (row & all_ones).bit_count()

"""Samples that would let held-out data into a training, or training data into a score."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from paracap.data_shards.common.normalization import Normalizer
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.load.dataset import Dataset, Split

log = logging.getLogger(__name__)

_PLAIN = Normalizer(lowercase=True, strip_punctuation=True)


@dataclass(frozen=True)
class Leaks:
    """Positions in the stored order."""

    # By the names of a data set and of a held-out split, the pictures that the model is trained on.
    pictures: dict[tuple[str, str], list[int]]
    sets: list[list[int]]  # In each corpus's training split, those with a held-out caption.


def _hashes(sentences: Iterable[str]) -> set[int]:
    return {hash(plain) for plain in map(_PLAIN, sentences) if plain}


def leaking_sets(
    datasets: Sequence[Dataset], corpora: Sequence[Dataset], paired: Sequence[Split] = ()
) -> list[list[int]]:
    """Find each corpus's sets that hold the caption of a held-out picture, or of one in `paired`.

    The whole set goes, since its other sentences describe that picture too.
    """
    if not corpora:
        return []
    splits = [
        one.split(name) for one in datasets for name in one.manifest.splits if name != "train"
    ] + list(paired)
    held_out = _hashes(text for split in splits for one in split.texts() for text in one.captions)
    found: list[list[int]] = []
    for corpus in corpora:
        found.append([])
        split = corpus.split("train")
        with Progress(f"Looking for held-out captions in {corpus.name}", len(split), "sets") as bar:
            for position, sample in enumerate(split.texts()):
                bar.advance()
                if not held_out.isdisjoint(_hashes(sample.captions)):
                    found[-1].append(position)
    return found


def report_leaking_sets(
    corpora: Sequence[Dataset], sets: Sequence[Sequence[int]], paired: bool
) -> None:
    whose = "held-out or a paired" if paired else "held-out"
    for corpus, positions in zip(corpora, sets, strict=True):
        if positions:
            log.warning(
                f"{len(positions):,} of the {len(corpus.split('train')):,} training sets in "
                f"{corpus.name} hold the caption of a {whose} picture. They are left out of "
                "training and of the vocabulary."
            )

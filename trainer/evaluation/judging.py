"""Scores without references: how well a judge finds that the captions fit their pictures."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.extractors.judge import (
    NO_JUDGE,
    Judge,
    Vectors,
    image_text_score,
    own_judge,
    picture_vectors,
)
from paracap.data_shards.format.pictures import PictureFolder, open_picture
from paracap.data_shards.format.records import Identity, Regions
from paracap.data_shards.load.dataset import Split
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.inference.generation import batched

log = logging.getLogger(__name__)

_AT_ONCE = 128
_ROUNDING = 1e-6  # So that a copy of the caption's own picture does not beat it.


def choose_judge(
    name: str | None, models: Sequence[TrainedModel], extractor: Identity, has_pictures: bool
) -> Judge | None:
    """Load the judge of --judge. The default is the extractor, if that can judge these models."""
    if name == NO_JUDGE or not (chosen := name or own_judge(extractor)):
        return None
    try:
        judge = Judge(chosen, str(models[0].device))
        if any(judge.weights in model.rewarded_by for model in models):
            raise UserError(
                f"{chosen} gave this model its reward, and would flatter it. Name another SigLIP "
                "with --judge, and give --images."
            )
    except UserError as error:
        if name:
            raise
        log.warning(f"The image-text scores are missing: {error}")
        return None
    if not (judge.has_made(extractor) or has_pictures):
        raise UserError(f"The shards hold no features from {chosen}. Give --images their pictures.")
    return judge


def judged_pictures(
    judge: Judge, split: Split, extractor: Identity, folder: PictureFolder | None
) -> Vectors:
    """Return the judge's vectors of a split's pictures, from the shards if those hold them."""
    if judge.has_made(extractor):
        samples = split.stored(range(len(split)), True)
        batches = batched((one.regions for one in samples if one.regions), _AT_ONCE)
    else:
        assert folder
        batches = _extracted(judge, [folder.find(sample.file) for sample in split.texts()])
    return np.concatenate(list(map(picture_vectors, batches)))


def _extracted(judge: Judge, paths: list[Path]) -> Iterator[list[Regions]]:
    extractor = judge.extractor
    with Progress("Judging", len(paths), "pictures") as progress:
        for some in batched(paths, extractor.batch):
            yield extractor.extract([extractor.prepare(open_picture(path)) for path in some])
            progress.advance(len(some))


def judge_captions(judge: Judge, captions: Sequence[str], pictures: Vectors) -> dict[str, float]:
    """Return the mean score, and the share of captions whose nearest picture is their own."""
    scores, found = 0.0, 0
    with Progress("Judging", len(captions), "captions") as progress:
        # In alphabetical order, equal captions meet in a batch and share their vector.
        for rows in batched(sorted(range(len(captions)), key=captions.__getitem__), _AT_ONCE):
            cosines = judge.sentence_vectors([captions[row] for row in rows]) @ pictures.T
            own = cosines[np.arange(len(rows)), rows]
            scores += float(image_text_score(own).sum())
            found += int((own >= cosines.max(1) - _ROUNDING).sum())
            progress.advance(len(rows))
    name = Path(judge.name).absolute().name
    return {f"{name}_score": scores / len(captions), f"{name}_retrieval": found / len(captions)}

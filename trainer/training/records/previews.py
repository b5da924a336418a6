"""Alignment pictures of the first validation images, whose previews lie beside the shards."""

import logging
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.manifest import preview_path
from paracap.data_shards.format.pictures import open_picture
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.evaluation.aligner import Aligner
from paracap.trainer.evaluation.masks import draw_words, save_picture
from paracap.trainer.inference.generation import from_regions
from paracap.trainer.training.records.run_folder import RunFolder

log = logging.getLogger(__name__)

DRAWN = 3


def draw_previews(model: TrainedModel, dataset: Dataset, run: RunFolder, name: str) -> None:
    split, aligner = dataset.split("val", stop=DRAWN), Aligner.within(run.path, model)
    for number, sample in enumerate(split.stored(range(len(split)), True)):
        file, regions = str(preview_path(Path(), sample.id)), sample.regions
        try:
            photo = dataset.storage.parse(file, lambda p: open_picture(p) if p.is_file() else None)
        except (UserError, OSError):  # No training should end for a decoration.
            log.warning(f"{dataset.name}/{file} cannot be read, and is not drawn. Delete it.")
            continue
        if regions is None or photo is None:
            continue
        caption = next(from_regions([model], [[regions]], model.decoding.changed(beam=1)))[0].text
        if model.tokenizer.encode(caption):
            words, weights = aligner.by_word(regions, caption)
            title = f"{sample.file}, by {aligner.method}"
            picture = draw_words(photo, regions.unit_boxes(sample.size), words, weights, title)
            save_picture(picture, run.samples / f"{name}-{number + 1}.jpg")

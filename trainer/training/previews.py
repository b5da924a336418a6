"""Alignment pictures of the first validation images, whose previews lie beside the shards."""

import logging
from pathlib import Path

from data_shards.dataset import Dataset
from data_shards.errors import UserError
from data_shards.manifest import preview_path
from data_shards.pictures import open_picture
from trainer.inference.aligner import Aligner
from trainer.inference.generation import from_regions
from trainer.inference.masks import draw_words, save_picture
from trainer.inference.trained_model import TrainedModel
from trainer.training.run_folder import RunFolder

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

"""Alignment pictures of the first validation images, whose previews lie beside the shards."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.manifest import preview_path
from paracap.data_shards.format.pictures import open_picture
from paracap.data_shards.format.records import Regions, Sample
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.engine.partitioning import ModelBuilder
from paracap.trainer.evaluation.aligner import Aligner
from paracap.trainer.evaluation.masks import draw_words, save_picture
from paracap.trainer.inference.generation import from_regions
from paracap.trainer.training.records.run_folder import RunFolder

log = logging.getLogger(__name__)

DRAWN = 3


def draw_previews(
    model: TrainedModel, dataset: Dataset, run: RunFolder, name: str, builder: ModelBuilder
) -> None:
    """Every rank runs the model on the same pictures, as ZeRO 3 needs, and rank 0 draws."""
    group = builder.group
    if not model.network.shows_attention:
        return
    if not (pictures := group.on_main(lambda: list(_pictures(dataset)))):
        return
    aligner = group.locally(lambda: Aligner.within(run.path, model, builder.borrow))
    images = [[regions] for _, _, regions, _ in pictures]
    made = group.gather(lambda: list(from_regions([model], images, model.decoding.changed(beam=1))))
    for (number, sample, regions, photo), found in zip(pictures, made[0], strict=True):
        if model.tokenizer.encode(found[0].text):
            words, weights = aligner.by_word(regions, found[0].text)
            title = f"{sample.file}, by {aligner.method}"
            draw = partial(
                draw_words, photo, regions.unit_boxes(sample.size), words, weights, title
            )
            group.on_main(partial(_save, draw, run.samples / f"{name}-{number}.jpg"))


def _save(draw: Callable[[], Image.Image], path: Path) -> None:
    save_picture(draw(), path)


def _pictures(dataset: Dataset) -> Iterator[tuple[int, Sample, Regions, Image.Image]]:
    split = dataset.split("val", stop=DRAWN)
    for number, sample in enumerate(split.stored(range(len(split)), True), 1):
        file = str(preview_path(Path(), sample.id))
        try:
            photo = dataset.storage.parse(file, lambda p: open_picture(p) if p.is_file() else None)
        except (UserError, OSError):  # No training should end for a decoration.
            log.warning(f"{dataset.name}/{file} cannot be read, and is not drawn. Delete it.")
            continue
        if sample.regions is not None and photo is not None:
            yield number, sample, sample.regions, photo

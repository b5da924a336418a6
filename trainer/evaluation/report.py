"""One self-contained page with each picture, its captions, its references and its scores."""

import logging
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.manifest import PREVIEWS
from paracap.data_shards.format.pictures import BadPictureError, PictureFolder, open_picture
from paracap.data_shards.inspection.html import fill_page, small_jpeg, stored_preview
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.evaluation.split_scores import Captioned
from paracap.trainer.metrics.scoring import image_statistics

log = logging.getLogger(__name__)

SIDE = 224


@dataclass(frozen=True)
class Side:
    name: str
    images: Sequence[Captioned]  # The same images on every side.
    scores: Mapping[str, float]


def write_report(
    path: Path,
    title: str,
    sides: Sequence[Side],
    dataset: Dataset,
    folder: PictureFolder | None,
    by_character: bool,
) -> None:
    images = sides[0].images
    captions = [[image.caption for image in side.images] for side in sides]
    references = [image.references for image in images]
    scored = captions if sides[0].scores else []
    ciders = [image_statistics(made, references, by_character)[:, -1].tolist() for made in scored]
    rows = [
        {
            "file": image.file,
            "jpeg": jpeg,
            "references": image.references,
            "captions": [made[number] for made in captions],
            "ciders": [values[number] for values in ciders],
        }
        for number, (image, jpeg) in enumerate(
            zip(images, _jpegs(images, dataset, folder), strict=True)
        )
    ]
    values = {"title": title, "sides": sides, "rows": rows, "nonce": secrets.token_hex(16)}
    fill_page(Path(__file__).with_suffix(".html"), path, values)


def _jpegs(
    images: Sequence[Captioned], dataset: Dataset, folder: PictureFolder | None
) -> list[str]:
    jpegs, cause = [], "shards keep only a few. Give --images their folder"
    with Progress("Adding pictures", len(images), "pictures") as progress:
        for number, image in enumerate(images):
            progress.advance()
            try:
                found = folder and small_jpeg(open_picture(folder.find(image.file)), SIDE)
            except BadPictureError as error:
                found, cause = "", f"for one, {error}"
            jpegs.append(found or (stored_preview(dataset, image.id) if number < PREVIEWS else ""))
    if absent := jpegs.count(""):
        log.warning(f"The page lacks {absent:,} of {len(jpegs):,} pictures: {cause}.")
    return jpegs

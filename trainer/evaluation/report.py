"""Writing one self-contained page with each picture's captions, references and scores."""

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

THUMBNAIL_SIDE = 224


@dataclass(frozen=True)
class System:
    """A model or a results file, which has a column in the report."""

    name: str
    images: Sequence[Captioned]  # The same images for every system.
    scores: Mapping[str, float]


def write_report(
    path: Path,
    title: str,
    systems: Sequence[System],
    dataset: Dataset,
    folder: PictureFolder | None,
    by_character: bool,
) -> None:
    images = systems[0].images
    captions = [[image.caption for image in system.images] for system in systems]
    references = [image.references for image in images]
    scored = captions if "CIDEr" in systems[0].scores else []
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
    values = {"title": title, "systems": systems, "rows": rows, "nonce": secrets.token_hex(16)}
    fill_page(Path(__file__).with_suffix(".html"), path, values)


def _jpegs(
    images: Sequence[Captioned], dataset: Dataset, folder: PictureFolder | None
) -> list[str]:
    jpegs, cause = [], "shards keep only a few. Give --images their folder"
    with Progress("Adding pictures", len(images), "pictures") as progress:
        for number, image in enumerate(images):
            progress.advance()
            try:
                found = folder and small_jpeg(open_picture(folder.find(image.file)), THUMBNAIL_SIDE)
            except BadPictureError as error:
                found, cause = "", f"for one, {error}"
            jpegs.append(found or (stored_preview(dataset, image.id) if number < PREVIEWS else ""))
    if absent := jpegs.count(""):
        log.warning(f"The page lacks {absent:,} of {len(jpegs):,} pictures: {cause}.")
    return jpegs

"""The reference captions of some images, from shards or from a caption file."""

import logging
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.manifest import MANIFEST
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place, open_storage
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.reading import id_key

log = logging.getLogger(__name__)


def references_for(images: list[str], results: Path, place: Place) -> list[list[str]]:
    references = _references(place)
    if unknown := [key for key in images if not references.get(key)]:
        raise UserError(
            f"{len(unknown):,} of the {len(images):,} images in {results} have no caption in "
            f"{open_storage(place).name}, such as {unknown[0]}. Give their references."
        )
    log.info(f"Scoring {len(images):,} of the {len(references):,} images that have references.")
    return [references[key] for key in images]


def _references(path: Place) -> dict[str, list[str]]:
    if isinstance(path, str) or (path / MANIFEST).is_file():
        dataset = Dataset(path)
        splits = map(dataset.split, dataset.manifest.splits)
        return {id_key(sample.id): sample.captions for split in splits for sample in split.texts()}
    found = read_captions([path])
    if found.left_out:
        log.warning(f"{len(found.left_out):,} entries are left out, first: {found.left_out[0]}")
    return {id_key(image.id): image.captions for image in found.images}

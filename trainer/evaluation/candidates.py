"""The captions to score, from results files or from models. Only a model needs torch."""

import logging
from collections.abc import Sequence
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import require_same
from paracap.data_shards.format.manifest import MANIFEST
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.data_shards.load.storage import Place
from paracap.data_shards.readers.formats.results import read_results
from paracap.data_shards.readers.options import NO_OPTIONS, ReadOptions
from paracap.data_shards.readers.reading import id_key
from paracap.trainer.artifacts.hub_models import is_hub_name
from paracap.trainer.artifacts.locations import run_of
from paracap.trainer.artifacts.trained_pictures import held_out_split
from paracap.trainer.evaluation.output_files import trained_images_of
from paracap.trainer.evaluation.references import (
    from_caption_file,
    read_references,
    references_of,
    require_whole_split,
    split_of_results,
    with_image_ids,
)

log = logging.getLogger(__name__)

Captions = dict[str, str]  # By the image's id.


def is_model(path: Path) -> bool:
    return path.is_dir() or is_hub_name(path)


def models_behind(sources: Sequence[Path]) -> list[Path]:
    """List the models among some models and results files, and the runs that hold the results."""
    runs = [path.parent for path in sources if path.is_file()]
    models = [*filter(is_model, sources), *(run for run in runs if run_of(run))]
    return list(dict.fromkeys(models))


def caption_with_model(path: Path, dataset: Dataset, split: Split, device: str | None) -> Captions:
    """Caption a split with a model's own decoding settings."""
    from paracap.trainer.artifacts.model_folder import load_captioners
    from paracap.trainer.evaluation.split_scores import caption_split

    (model,) = load_captioners([path], device)
    require_same(model.extractor, dataset.extractor, dataset.name)
    images = caption_split([model], split, range(len(split)), model.decoding)
    return {id_key(image.id): image.caption for image in images}


def captions_and_references(
    sources: Sequence[Path],
    place: Place,
    split_name: str = "test",
    device: str | None = None,
    reading: ReadOptions = NO_OPTIONS,
) -> tuple[list[Captions], dict[str, list[str]]]:
    """Return each source's captions and the references, all for the same images.

    Against shards these are one whole split, less the pictures that trained any of the sources: a
    score on a part of a split looks like the split's score and is not. A model captions the split
    `split_name`. A caption file often has no splits, so any of its images will do.
    """
    results = {path: read_results(path) for path in sources if not is_model(path)}
    has_model = any(map(is_model, sources))
    if not has_model and isinstance(place, Path) and not (place / MANIFEST).is_file():
        known = read_references(place, reading)
        results = {path: with_image_ids(own, path, known) for path, own in results.items()}
        _require_same_images(results)
        references = from_caption_file(list(results[sources[0]]), sources[0], known, place)
        return [results[path] for path in sources], references
    dataset = Dataset(place)
    for path in results:
        samples = (one for name in dataset.manifest.splits for one in dataset.split(name).texts())
        results[path] = with_image_ids(results[path], path, samples)
        name = split_of_results(list(results[path]), path, dataset)
        if not has_model and path == sources[0]:
            split_name = name
        elif name != split_name:
            raise UserError(
                f"{path} has captions for the split '{name}', but '{split_name}' is being scored. "
                "Give both sides the same split; --split chooses a model's."
            )
    split = held_out_split(dataset, split_name, models_behind(sources))
    if trained := {key for path in results for key in trained_images_of(path)}:
        log.warning(
            f"{len(trained):,} pictures trained the model of the results, and are left out."
        )
        split = split.without(n for n, one in enumerate(split.texts()) if id_key(one.id) in trained)
    references = references_of(split, split_name, dataset)
    for path, captions in results.items():
        require_whole_split(list(captions), path, references, split_name, dataset)
    return [
        results.get(path) or caption_with_model(path, dataset, split, device) for path in sources
    ], references


def _require_same_images(results: dict[Path, Captions]) -> None:
    (first, images), *others = results.items()
    for other, captions in others:
        if unpaired := sorted(images.keys() ^ captions.keys()):
            raise UserError(
                f"{len(unpaired):,} images, such as {unpaired[0]}, have a caption from only one of "
                f"{first} and {other}. Give both the same images."
            )

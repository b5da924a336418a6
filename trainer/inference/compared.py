"""Captions to compare, from a results file or a model. Only a model needs torch."""

from pathlib import Path

from data_shards.dataset import Dataset
from data_shards.extractors.base import require_same
from data_shards.readers.reading import id_key
from data_shards.readers.results import read_results
from data_shards.storage import Place
from trainer.inference.hub_models import is_hub_name


def captions_of(path: Path, data: Place, split_name: str, device: str | None) -> dict[str, str]:
    """A results file's, or those that a model gives the split."""
    if not path.is_dir() and not is_hub_name(path):
        return read_results(path)
    from trainer.inference.evaluation import caption_split
    from trainer.inference.model_folder import load_captioners

    dataset, (model,) = Dataset(data), load_captioners([path], device)
    require_same(model.extractor, dataset.extractor, dataset.name)
    split = dataset.split(split_name)
    images = caption_split([model], split, range(len(split)), model.decoding)
    return {id_key(image.id): image.caption for image in images}

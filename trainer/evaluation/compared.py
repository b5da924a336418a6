"""Captions to compare, from a results file or a model. Only a model needs torch."""

from pathlib import Path

from paracap.data_shards.extractors.base import require_same
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place
from paracap.data_shards.readers.formats.results import read_results
from paracap.data_shards.readers.reading import id_key
from paracap.trainer.artifacts.hub_models import is_hub_name


def captions_of(path: Path, data: Place, split_name: str, device: str | None) -> dict[str, str]:
    """A results file's, or those that a model gives the split."""
    if not path.is_dir() and not is_hub_name(path):
        return read_results(path)
    from paracap.trainer.artifacts.model_folder import load_captioners
    from paracap.trainer.evaluation.split_scores import caption_split

    dataset, (model,) = Dataset(data), load_captioners([path], device)
    require_same(model.extractor, dataset.extractor, dataset.name)
    split = dataset.split(split_name)
    images = caption_split([model], split, range(len(split)), model.decoding)
    return {id_key(image.id): image.caption for image in images}

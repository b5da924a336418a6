"""Features that other shards hold already, found by the hash of each picture's bytes."""

from collections.abc import Sequence

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import describe, differences
from paracap.data_shards.format.records import Identity, Sample
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.data_shards.load.storage import Place


class KnownPictures:
    def __init__(self, places: Sequence[Place], extractor: Identity) -> None:
        self._where: dict[str, tuple[Split, int]] = {}
        for dataset in map(Dataset, places):
            if different := differences(dataset.extractor, extractor):
                raise UserError(
                    f"{dataset.name} holds features from another extractor "
                    f"({describe(dataset.extractor)}); they differ in: {', '.join(different)}. "
                    "Leave out --reuse, or use that extractor."
                )
            dataset.check_files(dataset.manifest.splits)
            for split in map(dataset.split, dataset.manifest.splits):
                self._where |= {key: (split, at) for at, key in enumerate(split.picture_hashes())}

    def get(self, checksum: str) -> Sample | None:
        """Return the stored sample of the picture with this checksum, if there is one."""
        if checksum not in self._where:
            return None
        split, position = self._where[checksum]
        return next(split.stored([position], with_regions=True))

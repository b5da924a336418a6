"""Write captions, and their pictures' features, as a folder of shards.

Every image needs a split. Each function writes the shards of its part that are still missing, or
that the input has outdated.
"""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from paracap.data_shards.build.job import open_job
from paracap.data_shards.build.options import ShardOptions as ShardOptions
from paracap.data_shards.build.plan import Member
from paracap.data_shards.build.sources.base import TextSource
from paracap.data_shards.build.sources.given import Given, GivenFeatureSource
from paracap.data_shards.build.sources.pictures import PictureSource, find_pictures
from paracap.data_shards.build.sources.sentences import SentenceVectorSource
from paracap.data_shards.extractors.base import Extractor
from paracap.data_shards.features import scan_features
from paracap.data_shards.features.matching import match_rows
from paracap.data_shards.format.manifest import Manifest
from paracap.data_shards.format.records import CaptionSet
from paracap.data_shards.load.storage import Place

log = logging.getLogger(__name__)


def write_shards(
    captions: CaptionSet,
    pictures: Path | None,
    load_extractor: Callable[[], Extractor],
    out: Path,
    options: ShardOptions,
    reuse: Sequence[Place] = (),
) -> Manifest:
    """Write shards of extracted features. Each worker process calls `load_extractor` itself."""
    with open_job(captions, out, options) as job:
        found, missing = find_pictures(job.usable_images(uncaptioned_splits=True), pictures)
        job.faults.add(missing)
        source = PictureSource(load_extractor, reuse)
        return job.run(captions.images, found, source, lambda place: place)


def write_feature_shards(
    captions: CaptionSet,
    features: Sequence[Path],
    out: Path,
    options: ShardOptions,
    *,
    format_name: str | None = None,
    match_by: str | None = None,
    pictures: Path | None = None,
) -> Manifest:
    """Write shards of given features. `pictures` gives previews, and any sizes that they lack."""
    with open_job(captions, out, options) as job:
        images = job.usable_images(uncaptioned_splits=True)
        located, lost = find_pictures(images, pictures)
        if pictures and lost:
            log.warning(
                f"{len(lost):,} images get no preview and no size from --images, first: {lost[0]}."
            )
        places = {one.image.id: one.place for one in located}
        catalogue = scan_features(features, format_name)
        job.faults.totals["row", None] = len(catalogue.features) + len(catalogue.faults)
        matched, missing = match_rows(captions.images, catalogue, match_by)
        job.faults.add([*catalogue.faults, *(missing[i.id] for i in images if i.id in missing)])
        found = [
            Member(image, Given(matched[image.id], places.get(image.id)))
            for image in images
            if image.id in matched
        ]
        return job.run(
            captions.images, found, GivenFeatureSource(found), lambda given: given.picture
        )


def write_text_shards(
    captions: CaptionSet,
    out: Path,
    options: ShardOptions,
    vectors: SentenceVectorSource | None = None,
) -> Manifest:
    with open_job(captions, out, options) as job:
        images = job.usable_images(uncaptioned_splits=False)
        found = [Member(image, None) for image in images]
        return job.run(images, found, vectors or TextSource(), lambda _: None)

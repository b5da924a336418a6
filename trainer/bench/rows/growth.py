"""What a mended caption and 1% more photos cost, as shares of the shards' first build."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from paracap.data_shards.build.changes import Changes
from paracap.data_shards.build.writer import ShardOptions, write_shards
from paracap.data_shards.extractors import DEFAULT_GRID, DEFAULT_RESOLUTION
from paracap.data_shards.extractors.grid import GridExtractor
from paracap.data_shards.format.records import CaptionSet
from paracap.trainer.bench.results import Figures
from paracap.trainer.bench.rows.extraction import save_backbone, save_photos
from paracap.trainer.distributed.process_group import ProcessGroup

SHARDS = 16  # As many as Flickr8k has, so that one shard is as large a share of the data.


@contextmanager
def shard_growth(sizes: Mapping[str, int], count: int, group: ProcessGroup) -> Iterator[Figures]:
    """Each is timed once. The extractor is loaded beforehand, since that takes a fixed time."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_backbone(sizes, folder)
        images = save_photos(count + max(count // 100, 1), folder).images
        extractor = GridExtractor(name, DEFAULT_RESOLUTION, DEFAULT_GRID, str(group.device))
        changes: list[Changes] = []
        options = ShardOptions(-(-count // SHARDS), review=changes.append)

        def seconds(captions: CaptionSet) -> float:
            start = time.perf_counter()
            write_shards(captions, folder, lambda: extractor, folder / "data", options)
            return time.perf_counter() - start

        first = seconds(CaptionSet(images[:count]))
        figures: Figures = {"pictures": count, "first_build_seconds": first}
        images[0].captions[0] = "A mended caption."
        for kind, own in (("mend", images[:count]), ("add", images)):
            spent = seconds(CaptionSet(own))
            extracted = changes[-1].extracted
            figures[kind] = {"seconds": spent, "share": spent / first, "extracted": extracted}
        yield figures

"""All that sharding pictures costs, beside the backbone alone on the same cores."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from paracap.data_shards.build.writer import ShardOptions, write_shards
from paracap.data_shards.common.files import write_json
from paracap.data_shards.extractors import DEFAULT_GRID, DEFAULT_RESOLUTION
from paracap.data_shards.extractors.backbones import load_backbone
from paracap.data_shards.extractors.grid import GridExtractor
from paracap.data_shards.format.records import CaptionedImage, CaptionSet
from paracap.trainer.bench.results import Measured
from paracap.trainer.distributed.process_group import ProcessGroup

# The default extractor's shape. Its weights are seeded here, so that nothing is downloaded.
SIGLIP_BASE = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
}
PHOTO_SIZE = (640, 480)


def save_backbone(sizes: Mapping[str, int], folder: Path) -> None:
    import transformers

    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    config = transformers.SiglipVisionConfig.from_dict(dict(sizes))
    transformers.SiglipVisionModel(config).save_pretrained(folder)
    settings = {"size": config.image_size, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    write_json(folder / "preprocessor_config.json", settings)


def save_photos(count: int, folder: Path) -> CaptionSet:
    """JPEGs with as many pixels and bytes as COCO's, about 160 kB."""
    chance, images = np.random.default_rng(0), []
    for number in range(count):
        noise = Image.fromarray(chance.integers(0, 256, (150, 200, 3), np.uint8))
        noise.resize(PHOTO_SIZE).save(folder / f"{number}.jpg", quality=88)
        images.append(CaptionedImage(number, f"{number}.jpg", ["A caption."] * 5, "train"))
    return CaptionSet(images)


@contextmanager
def extraction(sizes: Mapping[str, int], count: int, group: ProcessGroup) -> Iterator[Measured]:
    """From files to a finished folder, against forward passes on pixels that are ready."""
    with tempfile.TemporaryDirectory() as name:
        folder, side = Path(name), DEFAULT_RESOLUTION
        save_backbone(sizes, folder)
        captions = save_photos(count, folder)
        extractor = GridExtractor(name, side, DEFAULT_GRID, str(group.device))
        backbone = load_backbone(name, side)
        backbone.module.eval().to(group.device)
        pixels = torch.randn(count, side, side, 3, device=group.device).permute(0, 3, 1, 2)

        def ours() -> None:
            with tempfile.TemporaryDirectory() as out:
                write_shards(captions, folder, lambda: extractor, Path(out), ShardOptions())

        @torch.inference_mode()
        def bare() -> None:
            for batch in pixels.split(extractor.batch):
                backbone.forward(batch)

        photo_kb = sum(path.stat().st_size for path in folder.glob("*.jpg")) / count / 1000
        yield ours, bare, {"pictures": count, "photo_kb": photo_kb}

"""The shards of the generated scenes, made as a user's are: from picture files and captions."""

import logging
from collections.abc import Mapping
from pathlib import Path

from paracap.data_shards.build.scenes import SPLIT_SIZES, write_scenes
from paracap.data_shards.build.writer import ShardOptions, write_shards
from paracap.data_shards.extractors import SCENE_EXTRACTOR, ExtractorOptions, build_extractor
from paracap.data_shards.format.manifest import MANIFEST, read_manifest
from paracap.data_shards.readers import read_captions

log = logging.getLogger(__name__)


def scene_shards(folder: Path, sizes: Mapping[str, int] = SPLIT_SIZES) -> Path:
    shards, pictures = folder / "shards", folder / "pictures"
    if not (shards / MANIFEST).exists() or not read_manifest(shards, unfinished=True).complete:
        log.info(f"Generating the built-in scenes in {folder}.")
        captions = read_captions([write_scenes(pictures, sizes)])
        write_shards(
            captions,
            pictures,
            lambda: build_extractor(ExtractorOptions(SCENE_EXTRACTOR)),
            shards,
            ShardOptions(),
        )
    return shards

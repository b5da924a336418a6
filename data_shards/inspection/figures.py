"""Compute the statistics of caption files, or of shards without reading all their features."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.extractors.base import PICTURES
from paracap.data_shards.format.manifest import LEFT_OUT_REPORT
from paracap.data_shards.format.records import LeftOut
from paracap.data_shards.format.shard_file import read_index
from paracap.data_shards.inspection.text_figures import TextFigures, spread
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.readers.reading import Reading

log = logging.getLogger(__name__)

NO_SPLIT = "none"
_NPY_HEADER, _BOX_BYTES = 128, 16

Facts = dict[str, Any]
Copies = list[tuple[str, str]]  # The split and the name of each copy of one picture.


def caption_figures(found: Reading) -> Facts:
    text = TextFigures()
    splits: dict[str, Counter[str]] = {}
    files: dict[object, Copies] = {}
    for image in found.images:
        split = image.split or NO_SPLIT
        splits.setdefault(split, Counter()).update(images=1, captions=len(image.captions))
        text.add(split, image.captions)
        if image.file:
            files.setdefault(image.location or image.file, []).append((split, f"id {image.id}"))
    copies = [group for group in files.values() if len(group) > 1]
    copies += [[(s, name) for s in sorted(both)] for name, both in found.in_two_splits.items()]
    return {
        "kind": "captions",
        "format": ", ".join(found.formats),
        "images": len(found.images),
        "captions": sum(split["captions"] for split in splits.values()),
        **({"pairs_labelled_0": found.not_paraphrases} if found.text_only else {}),
        "splits": {name: dict(splits[name]) for name in sorted(splits)},
        **text.figures(),
        "duplicates": text.duplicates() | _picture_duplicates(copies),
        "left_out": dict(Counter(fault.kind for fault in found.left_out)),
        "left_out_entries": list(map(LeftOut.to_json, found.left_out)),
    }


def data_counts(dataset: Dataset) -> Facts:
    """Return the counts that the manifest alone gives."""
    splits = {
        name: {
            "images": sum(shard.images for shard in shards),
            "captions": sum(shard.captions for shard in shards),
            "shards": len(shards),
        }
        for name, shards in dataset.manifest.splits.items()
    }
    return {
        "kind": "data",
        **{key: sum(split[key] for split in splits.values()) for key in ("images", "captions")},
        "splits": splits,
        "extractor": dataset.manifest.extractor,
        "left_out": dataset.manifest.left_out,
    }


def data_figures(dataset: Dataset) -> Facts:
    facts, text = data_counts(dataset), TextFigures()
    with Progress("Reading", facts["images"], "images") as progress:
        for name in dataset.manifest.splits:
            for sample in dataset.split(name).texts():
                text.add(name, sample.captions)
                progress.advance()
    facts |= text.figures()
    copies: list[Copies] = []
    if facts["extractor"] and facts["images"]:
        spans = np.concatenate(list(_array_spans(dataset)))
        if facts["extractor"]["kind"] != PICTURES:
            counts = (spans[:, 1, 0] - _NPY_HEADER) // _BOX_BYTES
            facts["regions_per_image"] = spread(Counter(counts.tolist()))
        copies = _equal_features(dataset, spans)
    facts["duplicates"] = text.duplicates() | _picture_duplicates(copies)
    facts["left_out"] = facts.pop("left_out")  # Beside its entries.
    facts["left_out_entries"] = list(map(LeftOut.to_json, _left_out(dataset)))
    if count := facts["duplicates"]["pictures_in_two_splits"]:
        log.warning(f"{count:,} picture(s) are in two splits, which inflates held-out scores.")
    return facts


def _array_spans(dataset: Dataset) -> Iterator[NDArray[np.int64]]:
    """Yield each shard's sizes and checksums of features and boxes, as [samples, 2, 2]."""
    for shards in dataset.manifest.splits.values():
        for shard in shards:
            index = dataset.storage.parse(shard.index, read_index)
            yield np.array(index["samples"], np.int64)[:, 1:3, 1:]


def _equal_features(dataset: Dataset, spans: NDArray[np.int64]) -> list[Copies]:
    """Group the samples with equal features. Only those with equal checksums are read."""
    _, kinds, counts = np.unique(spans[:, 0, 1], return_inverse=True, return_counts=True)
    suspects, start = np.flatnonzero(counts[kinds] > 1), 0
    groups: dict[bytes, Copies] = {}
    for name in dataset.manifest.splits:
        split = dataset.split(name)
        own = suspects[(suspects >= start) & (suspects < start + len(split))] - start
        for sample in split.stored(own.tolist(), with_regions=True):
            assert sample.regions is not None
            stored = sample.regions.picture
            content = stored if isinstance(stored, bytes) else sample.regions.features.tobytes()
            digest = hashlib.sha256(content).digest()
            groups.setdefault(digest, []).append((name, sample.file))
        start += len(split)
    return [group for group in groups.values() if len(group) > 1]


def _picture_duplicates(copies: Iterable[Copies]) -> Facts:
    ranked = sorted((-len({split for split, _ in group}), sorted(group)) for group in copies)
    return {
        "pictures_that_come_again": len(ranked),
        "pictures_in_two_splits": sum(splits < -1 for splits, _ in ranked),
        "pictures": [[f"{name} ({split})" for split, name in group] for _, group in ranked],
    }


def _left_out(dataset: Dataset) -> list[LeftOut]:
    def read(path: Path) -> list[LeftOut]:
        return [LeftOut(**json.loads(line)) for line in path.read_bytes().splitlines()]

    if not any(dataset.manifest.left_out.values()):
        return []
    try:
        return dataset.storage.parse(LEFT_OUT_REPORT, read)
    except (FileNotFoundError, UserError, ValueError, TypeError):
        log.warning(f"{dataset.name}/{LEFT_OUT_REPORT} is missing or damaged, so it is not listed.")
        return []

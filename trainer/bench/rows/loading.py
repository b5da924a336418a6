"""One loader worker, from tars in the page cache to batches, beside a plain webdataset pipeline."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from webdataset import WebDataset

from paracap.data_shards.common.normalization import Normalizer
from paracap.data_shards.extractors.pictures import PictureStore
from paracap.data_shards.format.records import Sample
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.decoding import Augmentation, decode_pictures
from paracap.data_shards.load.order import step_positions, steps_per_epoch
from paracap.trainer.bench.baselines.transformer import padded
from paracap.trainer.bench.results import Measured
from paracap.trainer.bench.rows.steps import usual_task
from paracap.trainer.bench.workloads import random_data, sharded
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.text.tokenizer import EOS
from paracap.trainer.training.data.feed import Stream

SHARDS, BATCH = 4, 50
DISTINCT = 250  # Samples are repeated in the tars, since drawing them is slow.
_PICTURE_SIZE, _PICTURE_BATCH, _DISTINCT_PICTURES = (512, 384), 8, 20


@contextmanager
def loader(
    task_name: str, spec: JointSpec, shard_size: int, group: ProcessGroup
) -> Iterator[Measured]:
    """Time an epoch. Both sides tokenize and collate; only ours shuffles and tests checksums."""
    tokenizer = copy(spec.tokenizer)
    tokenizer.normalize = Normalizer(lowercase=True, strip_punctuation=True)
    spec = replace(spec, tokenizer=tokenizer)
    samples, context = random_data(spec, min(shard_size, DISTINCT))
    for sample in samples:
        sample.captions[:] = [f"{text.strip().capitalize()}." for text in sample.captions]
    task, cpu = usual_task(task_name, context), torch.device("cpu")
    repeated = [replace(samples[n % len(samples)], id=n) for n in range(shard_size)]
    with sharded(repeated, SHARDS) as folder:

        def ours() -> None:
            split = Dataset(folder).split("train")
            stream = Stream(task, split, split, BATCH, seed=0)
            for step in range(stream.epoch_steps):
                stream.batches(step, 0, 1, 1)

        def collate(rows: list[tuple[Any, Any]]) -> tuple[torch.Tensor, torch.Tensor]:
            texts = (text for _, described in rows for text in described["captions"])
            targets = padded([[*tokenizer.encode(text), EOS] for text in texts], cpu)
            return torch.from_numpy(np.stack([features for features, _ in rows])), targets

        def baseline() -> None:
            tars = WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=False)
            for _ in tars.decode().to_tuple("features.npy", "json").batched(BATCH, collate):
                pass

        figures: dict[str, Any] = {"images": SHARDS * shard_size}
        yield (
            _rated(ours, figures, "images_per_second"),
            _rated(baseline, figures, "baseline_images_per_second"),
            figures,
        )


@contextmanager
def picture_loader(shard_size: int, group: ProcessGroup) -> Iterator[Measured]:
    """Time an epoch of stored pictures, decoded to pixels. Only ours shuffles and checks them."""
    chance, store = np.random.default_rng(0), PictureStore(_PICTURE_SIZE[1], tiles=False)
    # Enlarged noise compresses about as a photo does.
    noise = chance.integers(0, 256, (min(shard_size, _DISTINCT_PICTURES), 48, 64, 3), np.uint8)
    stored = store.extract([store.prepare(Image.fromarray(n).resize(_PICTURE_SIZE)) for n in noise])
    samples = [
        Sample(number, "", _PICTURE_SIZE, ["A dog runs."] * 5, stored[number % len(stored)])
        for number in range(shard_size)
    ]
    images = SHARDS * shard_size
    with sharded(samples, SHARDS) as folder:

        def ours() -> None:
            split = Dataset(folder).split("train")
            for step in range(steps_per_epoch(images, _PICTURE_BATCH)):
                batch = split.shuffled(0, *step_positions(step, images, _PICTURE_BATCH), True)
                decode_pictures(batch, Augmentation(), step)

        def baseline() -> None:
            tars = WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=False)
            for _ in tars.decode("pil").to_tuple("jpg", "json").batched(_PICTURE_BATCH, list):
                pass

        figures: dict[str, Any] = {"images": images}
        yield (
            _rated(ours, figures, "images_per_second"),
            _rated(baseline, figures, "baseline_images_per_second"),
            figures,
        )


def _rated(epoch: Callable[[], None], figures: dict[str, Any], key: str) -> Callable[[], None]:
    seconds = []

    def run() -> None:
        start = time.perf_counter()
        epoch()
        seconds.append(time.perf_counter() - start)
        # As in the row's own times, the first turn does not count.
        figures[key] = round(figures["images"] / statistics.median(seconds[1:] or seconds))

    return run

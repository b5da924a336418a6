"""The benchmark's shapes and data: the same random batch for Paracap and for the baseline."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from numpy.typing import NDArray

from paracap.data_shards.common.normalization import Normalizer
from paracap.data_shards.format.manifest import Manifest
from paracap.data_shards.format.records import Regions, Sample
from paracap.data_shards.format.shard_file import write_shard
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.layers import Architecture
from paracap.trainer.tasks.base import TaskContext
from paracap.trainer.text.tokenizer import EOS, SPECIAL_IDS
from paracap.trainer.text.words import WordTokenizer

REGIONS, CAPTIONS, LONGEST = 36, 5, 16
BASE = Architecture(9488, 2048, 512, 8, 2048, 6, 6, "relu", 0.1)  # Wen et al.
SMALL = Architecture(9488, 2048, 256, 4, 2048, 3, 3, "gelu", 0.1)  # Masumura et al.
ATT2IN = replace(BASE, encoder_layers=2, decoder="att2in")
UPDOWN = replace(ATT2IN, decoder="updown", lstm_size=1000)


def zipf_shares(words: int) -> NDArray[np.float64]:
    shares = 1 / np.arange(1, words + 1)
    return shares / shares.sum()


def _word(number: int) -> str:
    return " w" + "".join(chr(ord("a") + int(digit)) for digit in str(number))


def random_data(
    shape: Architecture, images: int, regions: int = REGIONS
) -> tuple[list[Sample], TaskContext]:
    chance = np.random.default_rng(0)
    words = np.array([_word(number) for number in range(shape.vocabulary_size - len(SPECIAL_IDS))])
    samples, shares = [], zipf_shares(len(words))
    for number in range(images):
        # As COCO's captions: 10.4 words on average, at least 8, and cut at 16.
        lengths = np.minimum(8 + chance.negative_binomial(2, 0.45, CAPTIONS), LONGEST)
        captions = ["".join(chance.choice(words, length, p=shares)) for length in lengths]
        features = chance.random((regions, shape.feature_size)).astype(np.float16)
        boxes = np.zeros((regions, 4), np.float32)
        samples.append(Sample(number, "", (1, 1), captions, Regions(features, boxes)))
    tokenizer, texts = (
        WordTokenizer(words.tolist(), Normalizer()),
        [sample.captions for sample in samples],
    )
    return samples, TaskContext(
        tokenizer, shape.feature_size, None, LONGEST, lambda: texts, lambda: JointModel(shape)
    )


@contextmanager
def sharded(samples: list[Sample], shards: int = 1) -> Iterator[Path]:
    """A data set whose every training shard holds these samples."""
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        written = [write_shard(folder, f"train-{n:06d}", samples) for n in range(shards)]
        Manifest(None, "", len(samples), True, {"train": written}).save(folder)
        yield folder


def stacked_features(samples: list[Sample], device: torch.device) -> torch.Tensor:
    stacked = np.stack([sample.regions.features for sample in samples if sample.regions])
    return torch.from_numpy(stacked).to(device).float()


def ending_like_coco(shape: Architecture) -> JointModel:
    """An untrained model would sample to the limit. This one's words and mean length are COCO's."""
    model = JointModel(shape)
    bias = model.get_parameter("decoder.softmax.bias").data
    bias[len(SPECIAL_IDS) :] = torch.from_numpy(zipf_shares(len(bias) - len(SPECIAL_IDS))).log()
    bias[EOS] = math.log(0.06)
    model.get_parameter("decoder.softmax.weight").data[EOS] = 0
    return model


def never_ending(shape: Architecture) -> JointModel:
    """It writes to the limit, as the baselines do."""
    model = JointModel(shape)
    model.get_parameter("decoder.softmax.bias").data[EOS] = -100
    return model

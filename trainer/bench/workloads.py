"""The benchmark's models and data: the same random batch for Paracap and for the baseline."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from paracap.data_shards.common.normalization import Normalizer
from paracap.data_shards.format.manifest import Manifest
from paracap.data_shards.format.records import Regions, Sample
from paracap.data_shards.format.shard_file import write_shard
from paracap.trainer.models.shared.joint import JointModel, JointSpec
from paracap.trainer.models.shared.settings import ModelSettings
from paracap.trainer.tasks.base import TaskContext
from paracap.trainer.text.tokenizer import EOS, SPECIAL_IDS
from paracap.trainer.text.words import WordTokenizer

REGIONS, CAPTIONS, LONGEST = 36, 5, 16
COCO_WORDS, BOTTOM_UP_FEATURES = 9488, 2048


def made_up_spec(words: int, feature_size: int, **settings: Any) -> JointSpec:
    """Describe a model whose vocabulary has so many tokens, all made up."""
    spellings = ("".join(chr(ord("a") + int(digit)) for digit in str(n)) for n in count())
    made_up = [f" w{spelling}" for spelling in islice(spellings, words - len(SPECIAL_IDS))]
    return JointSpec(ModelSettings(**settings), WordTokenizer(made_up, Normalizer()), feature_size)


def changed(spec: JointSpec, **settings: Any) -> JointSpec:
    return replace(spec, config=spec.config.model_copy(update=settings))


_COCO = made_up_spec(COCO_WORDS, BOTTOM_UP_FEATURES, feed_forward=2048)
SMALL = changed(_COCO, width=256, heads=4, encoder_layers=3, decoder_layers=3)  # Masumura et al.
BASE = changed(  # Wen et al.
    _COCO, width=512, heads=8, encoder_layers=6, decoder_layers=6, activation="relu"
)
ATT2IN = changed(BASE, encoder_layers=2, decoder="att2in")
UPDOWN = changed(ATT2IN, decoder="updown", lstm_size=1000)


def zipf_shares(words: int) -> NDArray[np.float64]:
    shares = 1 / np.arange(1, words + 1)
    return shares / shares.sum()


def random_data(
    spec: JointSpec, images: int, regions: int = REGIONS
) -> tuple[list[Sample], TaskContext]:
    chance = np.random.default_rng(0)
    words = np.array(
        [" " + spec.tokenizer.decode([n]) for n in range(len(SPECIAL_IDS), len(spec.tokenizer))]
    )
    samples, shares = [], zipf_shares(len(words))
    for number in range(images):
        # As COCO's captions: 10.4 words on average, at least 8, and cut at 16.
        lengths = np.minimum(8 + chance.negative_binomial(2, 0.45, CAPTIONS), LONGEST)
        captions = ["".join(chance.choice(words, length, p=shares)) for length in lengths]
        features = chance.random((regions, spec.feature_size)).astype(np.float16)
        boxes = np.zeros((regions, 4), np.float32)
        samples.append(Sample(number, "", (1, 1), captions, Regions(features, boxes)))
    texts = [sample.captions for sample in samples]
    return samples, TaskContext(spec, None, LONGEST, lambda: texts, spec.build)


@contextmanager
def sharded(samples: list[Sample], shards: int = 1) -> Iterator[Path]:
    """Write a data set whose every training shard holds these samples."""
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        written = [write_shard(folder, f"train-{n:06d}", samples) for n in range(shards)]
        Manifest(None, "", len(samples), True, {"train": written}).save(folder)
        yield folder


def stacked_features(samples: list[Sample], device: torch.device) -> torch.Tensor:
    stacked = np.stack([sample.regions.features for sample in samples if sample.regions])
    return torch.from_numpy(stacked).to(device).float()


def ending_like_coco(spec: JointSpec) -> JointModel:
    """An untrained model would sample to the limit. This one's words and mean length are COCO's."""
    model = spec.build()
    bias = model.get_parameter("decoder.softmax.bias").data
    bias[len(SPECIAL_IDS) :] = torch.from_numpy(zipf_shares(len(bias) - len(SPECIAL_IDS))).log()
    bias[EOS] = math.log(0.06)
    model.get_parameter("decoder.softmax.weight").data[EOS] = 0
    return model


def never_ending(spec: JointSpec) -> JointModel:
    """Make a model that writes to the length limit, as the baselines do."""
    model = spec.build()
    model.get_parameter("decoder.softmax.bias").data[EOS] = -100
    return model

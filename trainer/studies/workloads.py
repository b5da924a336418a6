"""The benchmark's work: the same random batch for Paracap and for the plain baseline."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import permutations

import numpy as np
import torch
from numpy.typing import NDArray

from data_shards.records import Regions, Sample
from data_shards.tokenizers.base import EOS, SPECIAL_IDS, Normalizer
from data_shards.tokenizers.words import WordTokenizer
from trainer.inference.generation import search
from trainer.inference.options import Decoding
from trainer.models.joint import JointModel
from trainer.models.layers import Architecture
from trainer.models.packing import to_device
from trainer.recipes.schema import LikelihoodSettings, OptimizerSettings
from trainer.studies.baseline import PlainModel, padded
from trainer.tasks import build_task
from trainer.tasks.base import Material, Task, pack_regions
from trainer.training.ds_config import load_settings
from trainer.training.engine import Engine, prepare_deepspeed
from trainer.training.precision import Precision
from trainer.training.world import World

REGIONS, CAPTIONS, LONGEST = 36, 5, 16
BASE = Architecture(9488, 2048, 512, 8, 2048, 6, 6, "relu", 0.1)  # Wen et al.
SMALL = Architecture(9488, 2048, 256, 4, 2048, 3, 3, "gelu", 0.1)  # Masumura et al.

Work = tuple[Callable[[], object], Callable[[], object]]  # Ours, and the baseline's.


def zipf_shares(words: int) -> NDArray[np.float64]:
    shares = 1 / np.arange(1, words + 1)
    return shares / shares.sum()


def _word(number: int) -> str:
    return " w" + "".join(chr(ord("a") + int(digit)) for digit in str(number))


def random_data(
    shape: Architecture, images: int, regions: int = REGIONS
) -> tuple[list[Sample], Material]:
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
    return samples, Material(
        tokenizer, shape.feature_size, None, LONGEST, lambda: texts, lambda: JointModel(shape)
    )


@contextmanager
def engine_step(
    model: JointModel, task: Task, samples: list[Sample], world: World
) -> Iterator[Callable[[], object]]:
    """From samples to new weights, through DeepSpeed at ZeRO 2, in fp32 with fused Adam."""
    fp32 = Precision("fp32", False, "both sides must use the same")
    settings = replace(load_settings("zero2", world.device), precision=fp32)
    prepare_deepspeed(settings)

    def step() -> None:
        batch = task.prepare(samples, 0)
        engine.step([[batch]], batch.counts, task.factors(0), 1e-5)

    optimizer = OptimizerSettings(name="adam", clip=None)
    with closing(Engine(model, [task], optimizer, settings, 1, world)) as engine:
        yield step


def _features(samples: list[Sample], device: torch.device) -> torch.Tensor:
    stacked = np.stack([sample.regions.features for sample in samples if sample.regions])
    return torch.from_numpy(stacked).to(device).float()


@contextmanager
def training_step(name: str, shape: Architecture, images: int, world: World) -> Iterator[Work]:
    samples, material = random_data(shape, images)
    wanted, tokenizer = LikelihoodSettings(), material.tokenizer
    task = build_task(name, wanted, material)
    plain = PlainModel(shape).to(world.device)
    plain_optimizer = torch.optim.Adam(plain.parameters(), 1e-5, fused=True)

    def baseline() -> None:
        sets = [[tokenizer.encode(text) for text in sample.captions] for sample in samples]
        if task.reads_pictures:
            source = _features(samples, world.device).repeat_interleave(CAPTIONS, 0)
            targets = [ids for members in sets for ids in members]
        else:
            pairs = [pair for members in sets for pair in permutations(members, 2)]
            source = padded([[*ids, EOS] for ids, _ in pairs], world.device)
            targets = [ids for _, ids in pairs]
        plain.loss(source, targets, wanted.label_smoothing).backward()
        plain_optimizer.step()
        plain_optimizer.zero_grad()

    with engine_step(JointModel(shape), task, samples, world) as ours:
        yield ours, baseline


@contextmanager
def beam_search(width: int, shape: Architecture, images: int, world: World) -> Iterator[Work]:
    """Both sides decode 16 steps for every image: ours is kept from ending early."""
    samples, _ = random_data(shape, images)
    network = JointModel(shape).to(world.device).eval()
    network.get_parameter("decoder.softmax.bias").data[EOS] = -100
    plain = PlainModel(shape).to(world.device).eval()
    regions = [sample.regions for sample in samples if sample.regions]
    decoding = Decoding(width, 0.0, LONGEST - 1)
    yield (
        lambda: search([network], [to_device(pack_regions(regions), world.device)], decoding),
        lambda: plain.beam_search(_features(samples, world.device), width, LONGEST).tolist(),
    )

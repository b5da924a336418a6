"""Whole training steps, beside the plain baseline's."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count, permutations

import torch
from pycocoevalcap.cider.cider import Cider

from data_shards.dataset import Dataset
from data_shards.records import Sample
from data_shards.tokenizers.base import EOS, Tokenizer
from trainer.models.joint import JointModel
from trainer.models.layers import Architecture
from trainer.recipes.schema import (
    LikelihoodSettings,
    OptimizerSettings,
    RunningSettings,
    SelfCriticalSettings,
)
from trainer.studies.bench.baseline import PlainModel, PlainTransformer, padded
from trainer.studies.bench.baseline_lstm import PlainLstm
from trainer.studies.bench.results import Work
from trainer.studies.bench.workloads import (
    CAPTIONS,
    LONGEST,
    ending_like_coco,
    random_data,
    sharded,
    stacked_features,
)
from trainer.tasks import build_task
from trainer.tasks.base import Material, Task
from trainer.training.ds_config import load_settings
from trainer.training.engine import Engine, prepare_deepspeed
from trainer.training.feed import Feed, Stream
from trainer.training.kernels import tensor_cores
from trainer.training.precision import Precision
from trainer.training.world import World

LEARNING_RATE = 1e-5


def plain_model(shape: Architecture) -> PlainModel:
    return PlainTransformer(shape) if shape.decoder == "transformer" else PlainLstm(shape)


def usual_task(name: str, material: Material) -> Task:
    settings = SelfCriticalSettings() if name == "self_critical" else LikelihoodSettings()
    return build_task(name, settings, material)


@contextmanager
def engine_step(
    model: JointModel, task: Task, samples: list[Sample], world: World
) -> Iterator[Callable[[], dict[str, float]]]:
    """From a shard to new weights, through DeepSpeed at ZeRO 2, in fp32 with fused Adam.

    Every rank takes as many samples as there are in `samples`.
    """
    fp32 = Precision("fp32", False, "both sides must use the same")
    settings = replace(load_settings("zero2", world.device), precision=fp32)
    prepare_deepspeed(settings)
    optimizer, running = OptimizerSettings(name="adam", clip=None), RunningSettings()
    numbers = count()

    def step() -> dict[str, float]:
        passes = feed.get(next(numbers))
        return engine.step(passes, passes[0][0].counts, task.factors(0), LEARNING_RATE) or {}

    with sharded(samples, world.size) as folder:
        split = Dataset(folder).split("train")
        with (
            closing(Feed([Stream(task, split, split, len(split), 0)], 1, world)) as feed,
            closing(Engine(model, [task], optimizer, settings, 1, world, running)) as engine,
        ):
            yield step


def bare_step(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)

    def step() -> None:
        with tensor_cores(next(model.parameters()).device):
            loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def plain_step(
    name: str, shape: Architecture, samples: list[Sample], tokenizer: Tokenizer, world: World
) -> Callable[[], None]:
    plain, smoothing = plain_model(shape).to(world.device), LikelihoodSettings().label_smoothing

    def loss() -> torch.Tensor:
        sets = [[tokenizer.encode(text) for text in sample.captions] for sample in samples]
        if name == "paraphrase":
            pairs = [pair for members in sets for pair in permutations(members, 2)]
            sources = padded([[*ids, EOS] for ids, _ in pairs], world.device)
            return plain.loss(sources, [ids for _, ids in pairs], smoothing)
        features = stacked_features(samples, world.device).repeat_interleave(CAPTIONS, 0)
        if name == "caption":
            return plain.loss(features, [ids for members in sets for ids in members], smoothing)
        return plain.policy_loss(features, LONGEST, lambda drafts: _advantages(drafts, sets))

    return bare_step(plain, loss)


def _advantages(drafts: list[list[int]], sets: list[list[list[int]]]) -> torch.Tensor:
    def spelt(ids: list[int]) -> str:
        return " ".join(map(str, [*ids, EOS]))

    made = {row: [spelt(ids)] for row, ids in enumerate(drafts)}
    true = {row: list(map(spelt, sets[row // CAPTIONS])) for row in made}
    rewards = torch.from_numpy(Cider().compute_score(true, made)[1]).float().view(-1, CAPTIONS)
    return (rewards - (rewards.sum(1, keepdim=True) - rewards) / (CAPTIONS - 1)).flatten()


@contextmanager
def training_step(name: str, shape: Architecture, images: int, world: World) -> Iterator[Work]:
    samples, material = random_data(shape, images)
    model = ending_like_coco(shape) if name == "self_critical" else JointModel(shape)
    with engine_step(model, usual_task(name, material), samples, world) as ours:
        yield ours, plain_step(name, shape, samples, material.tokenizer, world)

"""Whole training steps, beside the plain baseline's."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count, permutations

import torch
from pycocoevalcap.cider.cider import Cider

from paracap.data_shards.format.records import Sample
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.bench.baselines.lstm import PlainLstm
from paracap.trainer.bench.baselines.transformer import PlainModel, PlainTransformer, padded
from paracap.trainer.bench.results import Work
from paracap.trainer.bench.workloads import (
    CAPTIONS,
    LONGEST,
    ending_like_coco,
    random_data,
    sharded,
    stacked_features,
)
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.config import default_config, load_settings
from paracap.trainer.engine.engine import Engine, prepare_deepspeed
from paracap.trainer.engine.precision import Precision
from paracap.trainer.engine.torch_flags import tensor_cores
from paracap.trainer.models.protocols import Model
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.recipes.schema import (
    OptimizerSettings,
    RunningSettings,
)
from paracap.trainer.tasks import TASKS
from paracap.trainer.tasks.base import Task, TaskContext
from paracap.trainer.tasks.settings import LikelihoodSettings
from paracap.trainer.text.tokenizer import EOS, Tokenizer
from paracap.trainer.training.data.feed import Feed, Stream

LEARNING_RATE = 1e-5


def plain_model(spec: JointSpec) -> PlainModel:
    return PlainTransformer(spec) if spec.config.decoder == "transformer" else PlainLstm(spec)


def usual_task(name: str, context: TaskContext) -> Task:
    task = TASKS.load(name)
    return task(task.settings_class(), context)


@contextmanager
def engine_step(
    model: Model, task: Task, samples: list[Sample], group: ProcessGroup, config: str | None = None
) -> Iterator[Callable[[], dict[str, float]]]:
    """Yield a step from a shard to new weights, through DeepSpeed, in fp32 with fused Adam.

    Every rank takes as many samples as there are in `samples`.
    """
    fp32 = Precision("fp32", False, "both sides must use the same")
    settings = load_settings(config or default_config(group.size), group.device)
    settings = replace(settings, precision=fp32)
    prepare_deepspeed(settings)
    optimizer, running = OptimizerSettings(name="adam", clip=None), RunningSettings()
    numbers = count()

    def step() -> dict[str, float]:
        passes = feed.get(next(numbers))
        return engine.step(passes, passes[0][0].counts, task.factors(0), LEARNING_RATE) or {}

    with sharded(samples, group.size) as folder:
        split = Dataset(folder).split("train")
        with (
            closing(Feed([Stream(task, split, split, len(split), 0)], 1, group)) as feed,
            closing(Engine(model, [task], optimizer, settings, 1, group, running)) as engine,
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
    name: str, spec: JointSpec, samples: list[Sample], tokenizer: Tokenizer, group: ProcessGroup
) -> Callable[[], None]:
    plain, smoothing = plain_model(spec).to(group.device), LikelihoodSettings().label_smoothing

    def loss() -> torch.Tensor:
        sets = [[tokenizer.encode(text) for text in sample.captions] for sample in samples]
        if name == "paraphrase":
            pairs = [pair for members in sets for pair in permutations(members, 2)]
            sources = padded([[*ids, EOS] for ids, _ in pairs], group.device)
            return plain.loss(sources, [ids for _, ids in pairs], smoothing)
        features = stacked_features(samples, group.device).repeat_interleave(CAPTIONS, 0)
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
def training_step(
    name: str, spec: JointSpec, images: int, group: ProcessGroup, config: str | None = None
) -> Iterator[Work]:
    samples, context = random_data(spec, images)
    model = ending_like_coco(spec) if name == "self_critical" else spec.build()
    with engine_step(model, usual_task(name, context), samples, group, config) as ours:
        yield ours, plain_step(name, spec, samples, spec.tokenizer, group)

"""Validation on the engine's model: divided among the ranks, and scored as one corpus."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

from paracap.data_shards.common.errors import SharedError, UserError
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.records import Sample
from paracap.data_shards.load.dataset import Split
from paracap.data_shards.load.order import share
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.lockstep import map_in_step
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.distributed.signals import StopRequest
from paracap.trainer.evaluation.split_scores import (
    Captioned,
    caption_samples,
    caption_split,
    score_captioned,
)
from paracap.trainer.inference.generation import batched, from_sentences
from paracap.trainer.models.batches import to_device
from paracap.trainer.recipes.schema import Stage
from paracap.trainer.tasks.base import EXAMPLES_SHOWN, Example, Validation
from paracap.trainer.training.data.feed import Stream
from paracap.trainer.training.data.mixture import mean_scores, named_scores
from paracap.trainer.training.plan import StagePlan
from paracap.trainer.training.records.meter import weigh

T = TypeVar("T")


def diverged(stage: Stage, sign: str) -> SharedError:
    return SharedError(
        f"{sign} of stage {stage.name}. Lower stages.{stage.name}.optimizer.learning_rate, or "
        "train in fp32, with another --out."
    )


def validate(
    model: TrainedModel, plan: StagePlan, passes: int, group: ProcessGroup, stop: StopRequest
) -> Validation:
    """Return the stage's losses, and the scores and examples that its tasks add.

    Several data sets are each validated alone, and their weighted means choose the best weights.
    A signal cuts it short with a `SharedError`, since it may outlast a scheduler's warning.
    """
    if not any(stream.val_by_data for stream in plan.streams):
        return _validate(model, plan, passes, group, stop)
    by_data, examples = {}, []
    for name in plan.shares:
        streams = [replace(s, val=s.val_by_data.get(name, s.val)) for s in plan.streams]
        found = _validate(model, replace(plan, streams=streams), passes, group, stop)
        by_data[name] = found.scores
        examples += found.examples
    return Validation(mean_scores(by_data, plan.shares) | named_scores(by_data), examples)


def _validate(
    model: TrainedModel, plan: StagePlan, passes: int, group: ProcessGroup, stop: StopRequest
) -> Validation:
    decoding = plan.validation_decoding
    validators = [_Validator(model, stream, decoding, group, stop) for stream in plan.streams]
    scores: dict[str, float] = {}
    means: dict[str, float] = {}
    for stream, validator in zip(plan.streams, validators, strict=True):
        if not stream.task.generates:
            means |= validator.mean_losses(-(-stream.batch // (group.size * passes)))
    if means:
        # With the factors of the stage's end, so that a loss switched on midway causes no jump.
        scores |= weigh(means, plan.factors(plan.steps - 1))
        if not math.isfinite(scores["loss"]):
            raise diverged(plan.stage, f"The loss is {scores['loss']} in a validation")
    examples: list[Example] = []
    for task, validator in zip(plan.tasks, validators, strict=True):
        if not (task.scores and scores.keys() >= set(task.scores)):  # Two tasks may share theirs.
            found = task.validate(validator)
            scores |= found.scores
            examples += found.examples
    return Validation(scores, examples)


class _Validator:
    def __init__(
        self,
        model: TrainedModel,
        stream: Stream,
        decoding: Decoding,
        group: ProcessGroup,
        stop: StopRequest,
    ) -> None:
        self._model, self._stream, self._decoding = model, stream, decoding
        self._group, self._stop = group, stop

    def _own_share(self, count: int, read: Callable[[Sequence[int]], Iterable[T]]) -> Iterator[T]:
        positions = share(range(count), self._group.rank, self._group.size)
        with Progress("Validating", len(positions), "samples") as progress:
            for item in read(positions):
                if self._stop.signalled:
                    raise UserError("A signal has ended the validation.")
                progress.advance()
                yield item

    def _own_samples(self) -> Iterator[Sample]:
        split, task = self._stream.val, self._stream.task
        return self._own_share(len(split), partial(split.stored, with_regions=task.reads_features))

    def mean_losses(self, batch_size: int) -> dict[str, float]:
        """Return each term's mean as training computes it. Terms with no data are left out."""
        task, network = self._stream.task, self._model.network

        def measure(samples: list[Sample]) -> dict[str, tuple[float, float]]:
            batch = to_device(task.prepare(samples, self._stream.seed), self._group.device)
            sums = task.losses(network, batch)
            return {term: (value.item(), batch.counts[term]) for term, value in sums.items()}

        batches = batched(self._own_samples(), batch_size)
        by_rank = self._group.gather(lambda: list(map_in_step(measure, batches, network.any_rank)))
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        for measured in chain.from_iterable(by_rank):
            for term, (value, count) in measured.items():
                sums[term] += value
                counts[term] += count
        return {term: sums[term] / counts[term] for term in task.terms if counts[term]}

    def score_captions(self) -> Validation:
        made = caption_samples([self._model], self._own_samples(), self._decoding)
        images = list(chain.from_iterable(self._group.gather(lambda: list(made))))
        scores = self._group.on_main(lambda: score_captioned(images).values)
        shown = images[:EXAMPLES_SHOWN]
        return Validation(scores, [Example(i.file, i.caption, i.references[0]) for i in shown])

    def samples(self, most: int | None = None) -> list[Sample]:
        return self._group.on_main(lambda: list(self._stream.val.texts(most)))

    def rewrite(self, sentences: Sequence[list[int]], allow_unknown: bool = False) -> list[str]:
        ours = self._own_share(len(sentences), partial(map, sentences.__getitem__))
        made = from_sentences(self._model, ours, self._decoding, allow_unknown)
        by_rank = self._group.gather(lambda: [found[0].text for found in made])
        return list(chain.from_iterable(by_rank))


def caption_on_all_ranks(model: TrainedModel, split: Split, group: ProcessGroup) -> list[Captioned]:
    """Caption a split with the model's own decoding settings, each rank taking a share."""
    positions = share(range(len(split)), group.rank, group.size)
    by_rank = group.gather(lambda: list(caption_split([model], split, positions, model.decoding)))
    return list(chain.from_iterable(by_rank))

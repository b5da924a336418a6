"""Validation: spread over the ranks, on a plain copy of the model, and scored as one corpus."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import torch

from paracap.data_shards.common.errors import SharedError
from paracap.data_shards.load.dataset import Split
from paracap.data_shards.load.order import share
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.evaluation.split_scores import Captioned, caption_split, score_captioned
from paracap.trainer.inference.generation import batched, from_sentences
from paracap.trainer.metrics.scoring import score_captions
from paracap.trainer.models.shared.packing import to_device
from paracap.trainer.recipes.schema import Stage
from paracap.trainer.training.data.feed import Stream
from paracap.trainer.training.plan import StagePlan
from paracap.trainer.training.records.meter import weigh

SAMPLES_SHOWN = 8

Samples = list[tuple[str, str, str]]  # A source, what the model made of it, and a reference.


def diverged(stage: Stage, sign: str) -> SharedError:
    return SharedError(
        f"{sign} of stage {stage.name}. Lower stages.{stage.name}.optimizer.learning_rate, or "
        "train in fp32, with another --out."
    )


def validate(
    model: TrainedModel, plan: StagePlan, passes: int, group: ProcessGroup
) -> tuple[dict[str, float], Samples]:
    """The losses, the scores of what the stage generates, and some of that to look at."""
    scores: dict[str, float] = {}
    samples: Samples = []
    streams = [stream for stream in plan.streams if not stream.task.generates]
    if means := _losses(model, streams, passes, group):
        # With the factors of the stage's end, so that a loss switched on midway causes no jump.
        scores |= weigh(means, plan.factors(plan.steps - 1))
        if not math.isfinite(scores["loss"]):
            raise diverged(plan.stage, f"The loss is {scores['loss']} in a validation")
    splits = {stream.task.name: stream.val for stream in plan.streams}
    decoding = model.decoding.changed(beam=plan.stage.validation.beam)
    if pictured := [stream.val for stream in plan.streams if stream.task.reads_pictures]:
        images = caption_on_all_ranks(model, pictured[0], decoding, group)
        scores |= group.on_main(lambda: score_captioned(images, by_character=True).values)
        samples += [(i.file, i.caption, i.references[0]) for i in images[:SAMPLES_SHOWN]]
    if "paraphrase" in model.tasks:
        samples += group.on_main(lambda: _paraphrases(model, splits["paraphrase"], decoding))
    if "reconstruction" in model.tasks:
        split = splits["reconstruction"]
        by_rank = group.gather(
            lambda: _reconstructions(model, split, decoding, plan.max_tokens, group)
        )
        rebuilt = list(chain.from_iterable(by_rank))
        made, inputs = [row[1] for row in rebuilt], [[row[2]] for row in rebuilt]
        scores["reconstruction"] = group.on_main(
            lambda: score_captions(made, inputs, by_character=True).values["Bleu_4"]
        )
        samples += rebuilt[:SAMPLES_SHOWN]
    return scores, samples


def _paraphrases(model: TrainedModel, split: Split, decoding: Decoding) -> Samples:
    sets = [sample.captions for sample in split.texts(SAMPLES_SHOWN)]
    made = from_sentences(model, [model.tokenizer.encode(members[0]) for members in sets], decoding)
    return [(one[0], found[0].text, one[-1]) for one, found in zip(sets, made, strict=True)]


def _reconstructions(
    model: TrainedModel,
    split: Split,
    decoding: Decoding,
    max_tokens: int | None,
    group: ProcessGroup,
) -> Samples:
    """The reference is the input as the model saw it: cut, and with its unknown words unknown."""
    positions = share(range(len(split)), group.rank, group.size)
    texts = [text for sample in split.stored(positions, False) for text in sample.captions]
    inputs = [model.tokenizer.encode(text)[:max_tokens] for text in texts]
    made = from_sentences(model, inputs, decoding, allow_unknown=True)
    return [
        (text, found[0].text, model.tokenizer.decode(ids))
        for text, found, ids in zip(texts, made, inputs, strict=True)
    ]


def _losses(
    model: TrainedModel, streams: Sequence[Stream], passes: int, group: ProcessGroup
) -> dict[str, float]:
    """Each term's mean as in training, but without dropout. Terms with no data are left out."""

    @torch.no_grad()
    def sums_and_counts() -> tuple[dict[str, float], dict[str, float]]:
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        for stream in streams:
            split = stream.val
            positions = share(range(len(split)), group.rank, group.size)
            task, at_once = stream.task, -(-stream.batch // (group.size * passes))
            for samples in batched(split.stored(positions, task.reads_pictures), at_once):
                batch = to_device(task.prepare(samples, stream.seed), group.device)
                for term, value in task.losses(model.network, batch, model.network).items():
                    sums[term] += value.item()
                    counts[term] += batch.counts[term]
        return sums, counts

    by_rank = group.gather(sums_and_counts)
    terms = [term for stream in streams for term in stream.task.terms]
    totals = {term: sum(counts[term] for _, counts in by_rank) for term in terms}
    return {
        term: sum(sums[term] for sums, _ in by_rank) / totals[term]
        for term in terms
        if totals[term]
    }


def caption_on_all_ranks(
    model: TrainedModel, split: Split, decoding: Decoding, group: ProcessGroup
) -> list[Captioned]:
    positions = share(range(len(split)), group.rank, group.size)
    by_rank = group.gather(lambda: list(caption_split([model], split, positions, decoding)))
    return list(chain.from_iterable(by_rank))

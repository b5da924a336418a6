"""Validation: spread over the ranks, on a plain copy of the model, and scored as one corpus."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice

import torch

from data_shards.dataset import Split
from data_shards.order import share
from trainer.inference.evaluation import Captioned, caption_split, score_captioned
from trainer.inference.generation import batched, from_sentences
from trainer.inference.model_folder import TrainedModel
from trainer.inference.options import Decoding
from trainer.models.packing import to_device
from trainer.training.feed import Stream
from trainer.training.meter import weigh
from trainer.training.plan import StagePlan
from trainer.training.world import World

SAMPLES_SHOWN = 8

Samples = list[tuple[str, str, str]]  # A source, what the model made of it, and a reference.


def validate(
    model: TrainedModel, plan: StagePlan, split: Split, passes: int, world: World
) -> tuple[dict[str, float], Samples]:
    """The losses, the captions' scores if the stage sees pictures, and some output to look at."""
    terms = {term: weight for s in plan.streams for term, weight in s.task.terms.items()}
    scores = weigh(_losses(model, plan.streams, split, passes, world), terms, "loss")
    decoding = model.decoding.changed(beam=plan.stage.validation.beam)
    if not any(stream.task.reads_pictures for stream in plan.streams):
        return scores, world.on_main(lambda: _paraphrases(model, split, decoding))
    images = caption_on_all_ranks(model, split, decoding, world)
    scores |= world.on_main(lambda: score_captioned(images).values)
    return scores, [(i.file, i.caption, i.references[0]) for i in images[:SAMPLES_SHOWN]]


def _paraphrases(model: TrainedModel, split: Split, decoding: Decoding) -> Samples:
    sets = [sample.captions for sample in islice(split.texts(), SAMPLES_SHOWN)]
    made = from_sentences(model, [members[0] for members in sets], decoding)
    return [(one[0], found[0].text, one[-1]) for one, found in zip(sets, made, strict=True)]


def _losses(
    model: TrainedModel, streams: Sequence[Stream], split: Split, passes: int, world: World
) -> dict[str, float]:
    """Each term's mean as in training, but without dropout. Terms with no data are left out."""

    @torch.inference_mode()
    def sums_and_counts() -> tuple[dict[str, float], dict[str, float]]:
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        positions = share(range(len(split)), world.rank, world.size)
        for stream in streams:
            task, at_once = stream.task, -(-stream.batch // (world.size * passes))
            for samples in batched(split.stored(positions, task.reads_pictures), at_once):
                batch = to_device(task.prepare(samples), world.device)
                for term, value in task.losses(model.network, batch).items():
                    sums[term] += value.item()
                    counts[term] += batch.counts[term]
        return sums, counts

    by_rank = world.gather(sums_and_counts)
    terms = [term for stream in streams for term in stream.task.terms]
    totals = {term: sum(counts[term] for _, counts in by_rank) for term in terms}
    return {
        term: sum(sums[term] for sums, _ in by_rank) / totals[term]
        for term in terms
        if totals[term]
    }


def caption_on_all_ranks(
    model: TrainedModel, split: Split, decoding: Decoding, world: World
) -> list[Captioned]:
    positions = share(range(len(split)), world.rank, world.size)
    by_rank = world.gather(lambda: list(caption_split(model, split, positions, decoding)))
    return list(chain.from_iterable(by_rank))

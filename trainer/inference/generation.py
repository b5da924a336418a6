"""From regions or sentences to text, a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import torch

from data_shards.records import Regions
from trainer.decoding.beam import beam_search
from trainer.decoding.sampling import greedy, sample
from trainer.decoding.state import Hypothesis
from trainer.inference.model_folder import TrainedModel
from trainer.inference.options import Decoding
from trainer.models.joint import JointModel
from trainer.models.packing import Sentences, Vectors, to_device
from trainer.tasks.base import pack_regions, pack_sentences

T = TypeVar("T")

ROWS_IN_A_BATCH = 400  # Sources times beams.


@dataclass(frozen=True)
class Candidate:
    text: str
    log_probability: float


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


@torch.inference_mode()
def search(
    network: JointModel,
    source: Sentences | Vectors,
    decoding: Decoding,
    generator: torch.Generator | None = None,
) -> list[list[Hypothesis]]:
    limit = decoding.max_length
    state = network.decoder.start(network.encode(source), limit + 1)
    if decoding.sample:
        return sample(state, limit, decoding.n_best, decoding.temperature, generator)
    if decoding.beam == 1:
        return greedy(state, limit)
    return beam_search(state, limit, decoding.beam, decoding.length_penalty, decoding.n_best)


def from_regions(
    model: TrainedModel, images: Iterable[Regions], decoding: Decoding
) -> Iterator[list[Candidate]]:
    return _generate(model, map(pack_regions, batched(images, _batch_size(decoding))), decoding)


def from_sentences(
    model: TrainedModel, sentences: Iterable[str], decoding: Decoding
) -> Iterator[list[Candidate]]:
    batches = batched(map(model.tokenizer.encode, sentences), _batch_size(decoding))
    return _generate(model, map(pack_sentences, batches), decoding)


def _batch_size(decoding: Decoding) -> int:
    return max(ROWS_IN_A_BATCH // (decoding.n_best if decoding.sample else decoding.beam), 1)


def _generate(
    model: TrainedModel, sources: Iterable[Sentences | Vectors], decoding: Decoding
) -> Iterator[list[Candidate]]:
    generator = torch.Generator(model.device)
    if decoding.seed is None:
        generator.seed()
    else:
        generator.manual_seed(decoding.seed)
    for source in sources:
        for found in search(model.network, to_device(source, model.device), decoding, generator):
            yield [Candidate(model.tokenizer.decode(h.tokens), h.log_probability) for h in found]

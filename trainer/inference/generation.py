"""From regions or sentences to text, a batch at a time, by one model or an ensemble."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

import torch

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import Regions
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.beam import beam_search
from paracap.trainer.decoding.ensemble import EnsembleState
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.decoding.rules import Hypothesis, Rules
from paracap.trainer.decoding.sampling import greedy, sample
from paracap.trainer.models.protocols import DecodingState
from paracap.trainer.models.shared.collator import pack_regions, pack_sentences
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.packing import Sentences, Vectors, to_device

T = TypeVar("T")
Sources = Sequence[Sentences | Vectors]  # The same inputs, as each model reads them.

ROWS_IN_A_BATCH = 400  # Sources times beams.
SAMPLES_AT_ONCE = 20  # Of a source. Attention's cost grows with the square of its rows.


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
    networks: Sequence[JointModel],
    sources: Sources,
    decoding: Decoding,
    generator: torch.Generator | None = None,
    allow_unknown: bool = False,
) -> list[list[Hypothesis]]:
    rules = Rules(decoding.max_length, allow_unknown)
    memories = [network.encode(source) for network, source in zip(networks, sources, strict=True)]

    def start() -> DecodingState:
        pairs = zip(networks, memories, strict=True)
        states = [network.decoder.start(memory, rules.max_length + 1) for network, memory in pairs]
        return states[0] if len(states) == 1 else EnsembleState(states)

    if decoding.sample:
        rounds = [
            sample(start(), rules, len(some), decoding.temperature, generator)
            for some in batched(range(decoding.n_best), SAMPLES_AT_ONCE)
        ]
        return [list(chain.from_iterable(found)) for found in zip(*rounds, strict=True)]
    if decoding.beam == 1:
        return greedy(start(), rules)
    return beam_search(start(), rules, decoding.beam, decoding.length_penalty, decoding.n_best)


def from_regions(
    models: Sequence[TrainedModel], images: Iterable[Sequence[Regions]], decoding: Decoding
) -> Iterator[list[Candidate]]:
    """An image comes as its regions for each model."""
    sources = (
        [pack_regions(regions) for regions in zip(*batch, strict=True)]
        for batch in batched(images, _batch_size(decoding))
    )
    return _generate(models, sources, decoding, allow_unknown=False)


def from_sentences(
    model: TrainedModel,
    sentences: Iterable[list[int]],
    decoding: Decoding,
    allow_unknown: bool = False,
) -> Iterator[list[Candidate]]:
    sources = ([pack_sentences(batch)] for batch in batched(sentences, _batch_size(decoding)))
    return _generate([model], sources, decoding, allow_unknown)


def _batch_size(decoding: Decoding) -> int:
    rows = min(decoding.n_best, SAMPLES_AT_ONCE) if decoding.sample else decoding.beam
    return max(ROWS_IN_A_BATCH // rows, 1)


def _generate(
    models: Sequence[TrainedModel],
    batches: Iterable[Sources],
    decoding: Decoding,
    allow_unknown: bool,
) -> Iterator[list[Candidate]]:
    device, tokenizer = models[0].device, models[0].tokenizer
    networks, generator = [model.network for model in models], torch.Generator(device)
    if decoding.seed is None:
        generator.seed()
    else:
        generator.manual_seed(decoding.seed)
    for batch in batches:
        sources = [to_device(source, device) for source in batch]
        for found in search(networks, sources, decoding, generator, allow_unknown):
            if not found:
                raise UserError(
                    "The model's probabilities are not finite: its training has diverged. Train "
                    "with a lower learning rate."
                )
            yield [Candidate(tokenizer.decode(h.tokens), h.log_probability) for h in found]

"""From regions or sentences to text, a batch at a time, by one model or an ensemble."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import torch

from paracap.data_shards.common.devices import total_memory
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import Regions
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.beam import beam_search
from paracap.trainer.decoding.controls import Controls
from paracap.trainer.decoding.ensemble import EnsembleState
from paracap.trainer.decoding.lockstep import map_in_step, search_in_step
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.decoding.rules import Hypothesis, Rules
from paracap.trainer.decoding.sampling import greedy, sample
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.protocols import DecodingState, Model, Sources
from paracap.trainer.models.sizes import most_decoded_rows

T = TypeVar("T")
Found = list[list[Hypothesis]]  # For each source, its sentences.

SAMPLES_AT_ONCE = 20  # Of a source. Attention's cost grows with the square of its rows.
MOST_USUAL_LENGTH = 128  # A model's own limit counts as its usual length only up to this.


@dataclass(frozen=True)
class Candidate:
    text: str
    log_probability: float
    confidence: float | None = None  # From 0 to 1, if it was asked for.


def unmet(source: object) -> str:
    return f"No sentence for {source} meets the controls. Loosen them, or raise max_length."


def require_sentences(found: list[Candidate], source: object) -> list[Candidate]:
    """A source gets no candidate if its search has found none that meets the controls."""
    if not found:
        raise UserError(unmet(source))
    return found


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def _bounded_batches(
    items: Iterable[T], most: int, size_of: Callable[[T], int], most_size: float
) -> Iterator[list[T]]:
    """Batch at most `most` items, and close a batch once their sizes reach `most_size`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == most or size >= most_size:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def search(
    networks: Sequence[Model],
    sources: Sequence[Sources],
    decoding: Decoding,
    generator: torch.Generator | None = None,
    allow_unknown: bool = False,
    usual_length: int | None = None,
) -> Found:
    """Decode one batch. `sources` holds the same inputs as each network reads them."""
    tokenizer, any_rank = networks[0].spec.collator.tokenizer, networks[0].any_rank
    rules = Rules.of(tokenizer, decoding.max_length, allow_unknown)
    if decoding.has_controls:
        rules = replace(rules, controls=Controls(decoding, tokenizer))

    def run(method: Callable[[DecodingState], Found]) -> Found:
        pairs = zip(networks, encoded, strict=True)
        states = [network.start(one, rules.max_length + 1) for network, one in pairs]
        state = states[0] if len(states) == 1 else EnsembleState(states)
        return search_in_step(method, state, any_rank)

    # Weights that ZeRO 3 gathers in inference mode could not be trained afterwards.
    with torch.no_grad() if any_rank else torch.inference_mode():
        encoded = [network.encode(one) for network, one in zip(networks, sources, strict=True)]
        if decoding.sample:
            draw = partial(
                sample, rules=rules, temperature=decoding.temperature, generator=generator
            )
            rounds = [
                run(partial(draw, count=len(some)))
                for some in batched(range(decoding.n_best), SAMPLES_AT_ONCE)
            ]
            return [list(chain.from_iterable(found)) for found in zip(*rounds, strict=True)]
        if decoding.beam == 1:
            return run(lambda state: greedy(state, rules))
        ranking = decoding.beam, decoding.length_penalty, decoding.n_best, usual_length
        return run(lambda state: beam_search(state, rules, *ranking))


def from_regions(
    models: Sequence[TrainedModel], images: Iterable[Sequence[Regions]], decoding: Decoding
) -> Iterator[list[Candidate]]:
    """Caption images, each of which comes as its regions for every model."""

    def collate(batch: list[Sequence[Regions]]) -> list[Sources]:
        return [
            model.spec.collator.pictures([image[number] for image in batch])
            for number, model in enumerate(models)
        ]

    def size_of(image: Sequence[Regions]) -> int:
        return models[0].spec.collator.inputs_of(image[0])

    return _generate(models, images, size_of, collate, decoding, allow_unknown=False)


def from_sentences(
    model: TrainedModel,
    sentences: Iterable[list[int]],
    decoding: Decoding,
    allow_unknown: bool = False,
) -> Iterator[list[Candidate]]:
    def collate(batch: list[list[int]]) -> list[Sources]:
        return [model.spec.collator.sentences(batch)]

    return _generate([model], sentences, len, collate, decoding, allow_unknown)


def _generate(
    models: Sequence[TrainedModel],
    inputs: Iterable[T],
    size_of: Callable[[T], int],
    collate: Callable[[list[T]], list[Sources]],
    decoding: Decoding,
    allow_unknown: bool,
) -> Iterator[list[Candidate]]:
    device, tokenizer = models[0].device, models[0].tokenizer
    networks, generator = [model.network for model in models], torch.Generator(device)
    if decoding.seed is None:
        generator.seed()
    else:
        generator.manual_seed(decoding.seed)

    def decode(batch: list[T]) -> Found:
        sources = [to_device(source, device) for source in collate(batch)]
        usual = min(models[0].decoding.max_length, MOST_USUAL_LENGTH)
        return search(networks, sources, decoding, generator, allow_unknown, usual)

    rows = min(decoding.n_best, SAMPLES_AT_ONCE) if decoding.sample else decoding.beam
    most_inputs = networks[0].most_decoded_inputs
    most = most_decoded_rows(device.type == "cuda", total_memory(device), most_inputs < math.inf)
    batches = _bounded_batches(inputs, max(most // rows, 1), size_of, most_inputs)
    for found in chain.from_iterable(map_in_step(decode, batches, networks[0].any_rank)):
        if decoding.has_controls:
            found = [one for one in found if one.log_probability > -math.inf]
        elif not found:
            raise UserError(
                "The model's probabilities are not finite: its training has diverged. Train "
                "with a lower learning rate."
            )
        yield [Candidate(tokenizer.decode(h.tokens), h.log_probability) for h in found]

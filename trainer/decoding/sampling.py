"""Searches that commit to one token a step: greedy decoding and sampling."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from paracap.trainer.decoding.rules import Hypothesis, Rules
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.protocols import DecodingState
from paracap.trainer.models.stepping import has_fixed_shapes, reads_after


def greedy(state: DecodingState, rules: Rules) -> list[list[Hypothesis]]:
    return _roll_out(state, rules, 1, lambda log_p: log_p.max(1).indices)


def sample(
    state: DecodingState,
    rules: Rules,
    count: int,
    temperature: float,
    generator: torch.Generator | None,
    with_greedy: bool = False,
) -> list[list[Hypothesis]]:
    """Draw `count` independent samples for each source. Its greedy sentence may follow them."""

    def draw(log_p: Tensor) -> Tensor:
        shares = (log_p / temperature).softmax(1)
        if torch.are_deterministic_algorithms_enabled():  # A GPU's cumsum is not.
            return (shares / torch.empty_like(shares).exponential_(generator=generator)).argmax(1)
        # One random number a row; torch.multinomial draws one for every word.
        sums = shares.cumsum(1)
        points = 1 - torch.rand(len(sums), 1, generator=generator, device=sums.device)
        chosen = torch.searchsorted(sums, points * sums[:, -1:])[:, 0]
        return chosen.clamp_(max=sums.shape[1] - 1)  # For NaN, which the loss will show.

    def draw_and_take_best(log_p: Tensor) -> Tensor:
        by_source = log_p.unflatten(0, (-1, count + 1))
        drawn = draw(by_source[:, :count].flatten(0, 1)).view(-1, count)
        return torch.cat([drawn, by_source[:, count:].max(2).indices], 1).flatten()

    return _roll_out(state, rules, count + with_greedy, draw_and_take_best if with_greedy else draw)


def _roll_out(
    state: DecodingState, rules: Rules, count: int, choose: Callable[[Tensor], Tensor]
) -> list[list[Hypothesis]]:
    device, total = state.device, state.sources * count
    rows = torch.arange(total, device=device)  # Those still being decoded.
    if count > 1:
        state.select(rows // count)
    written = torch.full((total, rules.max_length + 1), rules.end_id, device=device)
    place = written.new_zeros(1)  # The length, on the device so that every step is the same.
    sums = torch.zeros(total, device=device)
    tokens = torch.full((total,), rules.start_id, device=device)
    for length in range(rules.max_length + 1):
        ended = tokens == rules.end_id
        log_p = rules.apply(state.step(tokens, ended), length)
        tokens = choose(log_p)
        while rules.controls:  # A sample that is drawn again still follows the remaining shares.
            open_rows = (~ended).nonzero()[:, 0]
            if not rules.controls.veto(log_p, written[rows, :length], open_rows, tokens[open_rows]):
                break
            tokens = tokens.where(log_p.gather(1, tokens[:, None])[:, 0].isfinite(), choose(log_p))
        tokens = tokens.masked_fill(ended, rules.end_id)
        written[rows, place] = tokens
        place = place + 1
        sums[rows] += log_p.gather(1, tokens[:, None])[:, 0].masked_fill(ended, 0)
        if not reads_after(length + 1, device):
            continue
        unfinished = (tokens != rules.end_id).view(-1, count).any(1).tolist()
        if not any(unfinished):
            break
        if not (all(unfinished) or has_fixed_shapes(device)):
            going = torch.tensor(unfinished).nonzero()[:, 0]
            kept = (going[:, None] * count + torch.arange(count, device=device)).flatten()
            state.select(kept, going)
            rows, tokens = rows[kept], tokens[kept]
    written = written[:, : length + 1]
    written[:, -1] = rules.end_id
    found = [
        Hypothesis(ids[: ids.index(rules.end_id)], log_probability)
        for ids, log_probability in zip(written.tolist(), sums.tolist(), strict=True)
    ]
    return [found[start : start + count] for start in range(0, total, count)]


def log_probabilities(
    state: DecodingState, rules: Rules, sentences: Sequence[Sequence[list[int]]]
) -> Tensor:
    """Return [sources, count]: what `sample` would report for each source's `count` sentences."""
    rows = [torch.tensor([rules.start_id, *ids, rules.end_id]) for ids in chain(*sentences)]
    tokens = to_device(pad_sequence(rows, True, rules.end_id), state.device)
    state.select(torch.arange(len(rows), device=state.device) // len(sentences[0]))
    sums = torch.zeros(len(rows), device=state.device)
    for last, following in pairwise(tokens.T.contiguous()):
        ended = last == rules.end_id
        sums += state.step(last, ended).gather(1, following[:, None])[:, 0].masked_fill(ended, 0)
    return sums.view(len(sentences), -1)

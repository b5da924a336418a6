"""Beam search over all sources and beams in one batch. Its records stay on the device."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn.functional import pad

from paracap.trainer.decoding.rules import Hypothesis, Rules
from paracap.trainer.models.protocols import DecodingState
from paracap.trainer.models.stepping import STRETCH, has_fixed_shapes, reads_after

_GROUP = 32


@dataclass
class _Ranking:
    """Sentences that have ended, [sources, places]. A place without one has the score -inf."""

    scores: Tensor
    sums: Tensor
    lengths: Tensor
    tokens: Tensor  # [sources, places, room], with each sentence at the end of its row.

    @classmethod
    def empty(cls, sources: int, places: int, device: torch.device) -> "_Ranking":
        sums = torch.full((sources, places), -torch.inf, device=device)
        lengths = torch.zeros_like(sums, dtype=torch.int64)
        return cls(sums.double(), sums, lengths, lengths.new_zeros(sources, places, 0))

    def _parts(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    def __getitem__(self, index: Tensor | tuple[Tensor, Tensor]) -> "_Ranking":
        return _Ranking(*(part[index] for part in self._parts()))

    def merged(self, others: "_Ranking") -> "_Ranking":
        """Keep the best of both, in as many places. In a tie the earlier sentence wins."""
        pairs = zip(self._parts(), others._parts(), strict=True)
        both = _Ranking(*(torch.cat(pair, 1) for pair in pairs))
        order = both.scores.argsort(dim=1, descending=True, stable=True)
        sources, places = self.scores.shape
        return both[torch.arange(sources, device=order.device)[:, None], order[:, :places]]

    def read(self) -> list[list[Hypothesis]]:
        return [
            [
                Hypothesis(tokens[len(tokens) - length :], total)
                for score, total, length, tokens in zip(*source, strict=True)
                if score > -torch.inf
            ]
            for source in zip(*(part.tolist() for part in self._parts()), strict=True)
        ]


def beam_search(
    state: DecodingState,
    rules: Rules,
    width: int,
    length_penalty: float,
    n_best: int,
    usual_length: int | None = None,
) -> list[list[Hypothesis]]:
    """Find each source's `n_best` sentences, by log-probability / length ** `length_penalty`.

    A sentence ends when its end mark is among a step's `width` best candidates, and `width` others
    go on. A source is done once no beam can still reach its `n_best`, and no source's result
    depends on the others.

    Under a length penalty, any beam could win if it went on for long enough at no cost. So a beam
    is only hoped to reach `usual_length`, or twice the length of the sentences found. Leaving early
    changes no result unless `rules.max_length` is greater than those.
    """
    device, usual = state.device, usual_length or rules.max_length
    found: dict[int, list[Hypothesis]] = {}
    active = torch.arange(state.sources, device=device)
    best = _Ranking.empty(state.sources, n_best, device)
    sums = torch.zeros(state.sources, 1, device=device)  # [sources, beams]
    tokens = torch.full((state.sources,), rules.start_id, device=device)
    written = tokens.new_zeros(state.sources, 0)  # [rows, room], filled from the right.
    count = tokens.new_zeros(())  # The length, on the device so that every step is the same.
    for length in range(rules.max_length + 1):
        if length % STRETCH == 0:
            written, best.tokens = pad(written, (STRETCH, 0)), pad(best.tokens, (STRETCH, 0))
        log_p = rules.apply(state.step(tokens), length)
        so_far = written[:, written.shape[1] - length :] if rules.controls else written
        endings, sums, parents, tokens = _extend(log_p, sums, so_far, rules, width)
        scores = endings.double() / (count + 1).double() ** length_penalty
        sentences = written.unflatten(0, endings.shape)
        best = best.merged(_Ranking(scores, endings, count.expand_as(endings), sentences))

        count = count + 1
        longest = best.lengths.masked_fill(best.scores.isinf(), 0).amax(1)
        hoped = torch.maximum(2 * longest, count).clamp(min=usual).clamp(max=rules.max_length)
        # A beam's sum only falls, so its score is at most that sum at the greatest length.
        going = sums[:, 0].double() / (hoped + 1).double() ** length_penalty > best.scores[:, -1]
        sums = sums.masked_fill(~going[:, None], -torch.inf)

        left = None
        if reads_after(length + 1, device):
            unfinished = going.tolist()
            if not any(unfinished):
                break
            if not (all(unfinished) or has_fixed_shapes(device)):
                found.update(zip(active[~going].tolist(), best[~going].read(), strict=True))
                left = going.nonzero()[:, 0]
                parents, tokens, sums = parents[left], tokens[left], sums[left]
                active, best = active[left], best[left]
        parents, tokens = parents.flatten(), tokens.flatten()
        state.select(parents, left)
        written = torch.cat([written[parents, 1:], tokens[:, None]], 1)
    found.update(zip(active.tolist(), best.read(), strict=True))
    return [found[source] for source in sorted(found)]


def _extend(
    log_p: Tensor, sums: Tensor, written: Tensor, rules: Rules, width: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the sums of the beams that end, or else -inf, and the next beams' sums, rows and
    tokens. Each is [sources, beams]."""
    (sources, beams), words = sums.shape, log_p.shape[1]
    if rules.controls:
        rows = torch.arange(len(log_p), device=log_p.device)
        rules.controls.veto(log_p, written, rows, torch.full_like(rows, rules.end_id))
    endings = sums + log_p[:, rules.end_id].view(-1, beams)
    log_p[:, rules.end_id] = -torch.inf
    log_p += sums.view(-1, 1)
    first_rows = beams * torch.arange(sources, device=log_p.device)[:, None]
    while True:
        sums, chosen = _top(log_p.view(sources, -1), width)
        parents, tokens = chosen // words + first_rows, chosen % words
        if not (rules.controls and rules.controls.veto(log_p, written, parents, tokens)):
            break
    contenders = torch.cat([sums, endings], 1)
    bar = contenders.topk(min(width, contenders.shape[1])).values[:, -1:]
    return endings.where(endings >= bar, -torch.inf), sums, parents, tokens


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Compute `scores.topk(count)` for long rows, [sources, candidates], where topk itself is slow.

    The best candidates lie in the groups with the best maxima, and a maximum is cheap.
    """
    sources, candidates = scores.shape
    groups = candidates // _GROUP
    if groups <= count:
        return scores.topk(min(count, candidates))
    grouped = scores[:, : groups * _GROUP].view(sources, groups, _GROUP)
    starts = grouped.amax(2).topk(count).indices * _GROUP
    members = (starts[:, :, None] + torch.arange(_GROUP, device=scores.device)).flatten(1)
    leftover = torch.arange(groups * _GROUP, candidates, device=scores.device)
    shortlist = torch.cat([members, leftover.expand(sources, -1)], 1)
    values, places = scores.gather(1, shortlist).topk(count)
    return values, shortlist.gather(1, places)

"""Beam search over all sources and beams in one batch."""

import torch
from torch import Tensor

from paracap.trainer.decoding.rules import Hypothesis, Rules
from paracap.trainer.models.protocols import DecodingState

_GROUP = 32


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
    go on. A source leaves the batch once no beam can still reach its `n_best`, and no source's
    result depends on the others.

    Under a length penalty, any beam could win if it went on for long enough at no cost. So a beam
    is only hoped to reach `usual_length`, or twice the length of the sentences found. Leaving early
    changes no result unless `rules.max_length` is greater than those.
    """
    device, usual = state.device, usual_length or rules.max_length
    finished: list[list[Hypothesis]] = [[] for _ in range(state.sources)]
    active = list(range(state.sources))
    sums = torch.zeros(state.sources, 1, device=device)  # [sources, beams]
    written = torch.full((state.sources, 1), rules.start_id, device=device)  # [rows, length + 1]
    for length in range(rules.max_length + 1):
        log_p = rules.apply(state.step(written[:, -1]), length)
        beams, words = sums.shape[1], log_p.shape[1]
        if rules.controls:
            rows = torch.arange(len(log_p), device=device)
            rules.controls.veto(log_p, written[:, 1:], rows, torch.full_like(rows, rules.end_id))
        endings = sums + log_p[:, rules.end_id].view(-1, beams)
        log_p[:, rules.end_id] = -torch.inf
        log_p += sums.view(-1, 1)
        first_rows = beams * torch.arange(len(active), device=device)[:, None]
        while True:
            sums, chosen = _top(log_p.view(len(active), -1), width)
            parents, tokens = chosen // words + first_rows, chosen % words
            if not (rules.controls and rules.controls.veto(log_p, written[:, 1:], parents, tokens)):
                break
        contenders = torch.cat([sums, endings], 1)
        bar = contenders.topk(min(width, contenders.shape[1])).values[:, -1:]
        ended = ((endings >= bar) & endings.isfinite()).flatten().nonzero()[:, 0]
        for row, ids, total in zip(
            ended.tolist(),
            written[ended, 1:].tolist(),
            endings.flatten()[ended].tolist(),
            strict=True,
        ):
            best = finished[active[row // beams]]
            best.append(Hypothesis(ids, total))
            best.sort(key=lambda hypothesis: -hypothesis.score(length_penalty))
            del best[n_best:]

        going = []
        for slot, (source, total) in enumerate(zip(active, sums[:, 0].tolist(), strict=True)):
            best = finished[source]
            hoped = max(usual, length + 1, *(2 * len(one.tokens) for one in best))
            # A beam's sum only falls, so its score is at most that sum at the greatest length.
            reach = total / (min(hoped, rules.max_length) + 1) ** length_penalty
            if reach > _to_beat(best, n_best, length_penalty):
                going.append(slot)
        if not going:
            break
        sources = None
        if len(going) < len(active):
            sources = torch.tensor(going, device=device)
            parents, tokens, sums = parents[sources], tokens[sources], sums[sources]
            active = [active[slot] for slot in going]
        state.select(parents.flatten(), sources)
        written = torch.cat([written[parents.flatten()], tokens.view(-1, 1)], 1)
    return finished


def _to_beat(best: list[Hypothesis], n_best: int, length_penalty: float) -> float:
    return best[-1].score(length_penalty) if len(best) == n_best else -torch.inf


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

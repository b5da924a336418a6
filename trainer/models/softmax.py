"""The output layer with its cross-entropy, in pieces, so that all logits never exist at once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

# Logits in one piece. A GPU is bound by launches, and wants fewer and larger pieces.
_PIECE_ELEMENTS = {"cpu": 1 << 21}
_ACCELERATOR_PIECE_ELEMENTS = 1 << 25


@dataclass(frozen=True)
class Bans:
    """Tokens that get no probability, so that the others' add up to 1."""

    always: tuple[int, ...]
    sometimes: int
    where: Tensor  # [items], True where `sometimes` is banned

    def apply(self, logits: Tensor, items: slice) -> None:
        for token in self.always:
            logits[:, token] = -torch.inf
        logits[:, self.sometimes].masked_fill_(self.where[items], -torch.inf)


class _CrossEntropy(torch.autograd.Function):
    """Works out the gradients in the forward pass, while each piece of logits is at hand."""

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        targets: Tensor,
        token_weights: Tensor,
        smoothing: float,
        bans: Bans | None,
        with_gradients: bool,
    ) -> Tensor:
        words = len(weight)
        elements = _PIECE_ELEMENTS.get(hidden.device.type, _ACCELERATOR_PIECE_ELEMENTS)
        rows = max(elements // words, 1)
        total = token_weights.new_zeros(())
        hidden_gradients = []
        weight_gradient: Tensor | int = 0
        bias_gradient: Tensor | int = 0
        for start in range(0, len(hidden), rows):
            items = slice(start, start + rows)
            states, wanted, shares = hidden[items], targets[items], token_weights[items]
            logits = nn.functional.linear(states, weight, bias)
            if bans is not None:
                bans.apply(logits, items)
            log_p = logits.log_softmax(1, dtype=torch.float32)
            right = log_p.gather(1, wanted[:, None])[:, 0]
            smoothed = right.lerp(log_p.mean(1), smoothing) if smoothing else right
            total -= (smoothed * shares).sum()
            if not with_gradients:
                continue
            error = log_p.exp_().sub_(smoothing / words)
            error.scatter_add_(1, wanted[:, None], torch.full_like(right[:, None], smoothing - 1))
            error, shares = error.to(logits.dtype), shares[:, None]
            hidden_gradients.append((error @ weight.to(logits.dtype)) * shares)
            weight_gradient += (error.T @ (states * shares).to(logits.dtype)).float()
            bias_gradient += (shares.T.to(logits.dtype) @ error)[0].float()
        if with_gradients:
            context.save_for_backward(torch.cat(hidden_gradients), weight_gradient, bias_gradient)
        return total

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (
            *(gradient * scale for gradient in context.saved_tensors),
            None,
            None,
            None,
            None,
            None,
        )


class Softmax(nn.Linear):
    """Masumura et al., eq. 11. ZeRO 3 has the weights whole only within `forward`."""

    def forward(  # type: ignore[override]
        self,
        hidden: Tensor,
        targets: Tensor,
        token_weights: Tensor,
        smoothing: float,
        bans: Bans | None,
    ) -> Tensor:
        """The weighted sum of the tokens' losses. `hidden` is [items, width], the rest [items]."""
        arguments = (targets, token_weights, smoothing, bans, torch.is_grad_enabled())
        return _CrossEntropy.apply(hidden, self.weight, self.bias, *arguments)

    def log_probabilities(self, hidden: Tensor) -> Tensor:
        """[rows, width] to [rows, words]."""
        return super().forward(hidden).log_softmax(1, dtype=torch.float32)

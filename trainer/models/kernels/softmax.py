"""The output layer with its cross-entropy, in pieces, so that all logits never exist at once."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from paracap.data_shards.common.matmul import linear, suits_onednn
from paracap.trainer.models.kernels.dropout import is_eager_on_cpu
from paracap.trainer.models.protocols import Bans

# Logits in one piece. A GPU is bound by launches, and wants fewer and larger pieces.
_PIECE_ELEMENTS = {"cpu": 1 << 21}
_ACCELERATOR_PIECE_ELEMENTS = 1 << 24


def _piece_rows(items: int, words: int, device: torch.device) -> int:
    """Choose the rows of a piece. All pieces are of one size, since a short last one is slow."""
    most = max(_PIECE_ELEMENTS.get(device.type, _ACCELERATOR_PIECE_ELEMENTS) // words, 1)
    return math.ceil(items / math.ceil(items / most))


def _log_softmax(logits: Tensor) -> Tensor:
    """Compute it in fp32. This may overwrite `logits`, which a CPU still has in its cache."""
    if logits.dtype == torch.float32 and is_eager_on_cpu(logits) and not logits.requires_grad:
        return torch.log_softmax(logits, 1, out=logits)
    return logits.log_softmax(1, dtype=torch.float32)


def _zeros(like: tuple[Tensor, ...], needed: bool) -> list[Tensor]:
    return [part.new_zeros(part.shape if needed else 0, dtype=torch.float32) for part in like]


# One opaque operator to the compiler, so that the number of pieces is no part of a graph.
@torch.library.custom_op("paracap::cross_entropy", mutates_args=())
def _cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    token_weights: Tensor,
    smoothing: float,
    banned: list[int],
    banned_where: Tensor | None,
    with_gradients: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the loss and its three gradients, which are computed while each piece is at hand.

    The last of `banned` is banned only at `banned_where`.
    """
    words, total = len(weight), token_weights.new_zeros(())
    hidden_gradient, weight_gradient, bias_gradient = _zeros((hidden, weight, bias), with_gradients)
    rows = _piece_rows(len(hidden), words, hidden.device)
    for start in range(0, len(hidden), rows):
        items = slice(start, start + rows)
        states, wanted, shares = hidden[items], targets[items, None], token_weights[items, None]
        logits = linear(states, weight, bias)
        if banned_where is not None:
            for token in banned[:-1]:
                logits[:, token] = -torch.inf
            logits[:, banned[-1]].masked_fill_(banned_where[items], -torch.inf)
        log_p = _log_softmax(logits)
        right = log_p.gather(1, wanted)
        smoothed = right.lerp(log_p.mean(1, keepdim=True), smoothing) if smoothing else right
        total -= (smoothed * shares).sum()
        if not with_gradients:
            continue
        error = log_p.exp_().sub_(smoothing / words) if smoothing else log_p.exp_()
        error = error.scatter_add_(1, wanted, torch.full_like(right, smoothing - 1)).to(logits)
        hidden_gradient[items] = linear(error, weight.T) * shares
        bias_gradient += (shares.T.to(error) @ error)[0]
        if error.dtype == torch.float32 and not suits_onednn(states, weight):
            weight_gradient.addmm_(error.T, states * shares)
        else:
            weight_gradient += linear(error.T, (states * shares).to(error).T)
    return total, hidden_gradient, weight_gradient, bias_gradient


@_cross_entropy.register_fake
def _shapes(hidden: Tensor, weight: Tensor, bias: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return hidden.new_empty((), dtype=torch.float32), *_zeros((hidden, weight, bias), others[-1])


class _CrossEntropy(torch.autograd.Function):
    """It casts its inputs itself, so that autocast rounds no gradient to 16 bits."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, bias: Tensor, others: Any) -> Tensor:
        dtype, *arguments = others
        total, *gradients = _cross_entropy(
            hidden.to(dtype), weight.to(dtype), bias.to(dtype), *arguments
        )
        context.save_for_backward(*gradients)
        return total

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (*(gradient * scale for gradient in context.saved_tensors), None)


class Softmax(nn.Linear):
    """The output layer (Masumura et al., eq. 11). ZeRO 3 gathers its weights only for `forward`."""

    def forward(
        self,
        hidden: Tensor,
        targets: Tensor | None = None,
        token_weights: Tensor | None = None,
        smoothing: float = 0.0,
        bans: Bans | None = None,
    ) -> Tensor:
        """Return the weighted sum of the targets' losses, or without targets the log-probabilities.

        `hidden` is [items, width], and `targets` and `token_weights` are [items].
        """
        if targets is None:
            return _log_softmax(linear(hidden, self.weight, self.bias))
        kind, dtype = hidden.device.type, self.weight.dtype
        if kind != "meta" and torch.is_autocast_enabled(kind):
            dtype = torch.get_autocast_dtype(kind)
        banned = ([*bans.always, bans.sometimes], bans.where) if bans else ([], None)
        others = (dtype, targets, token_weights, smoothing, *banned, torch.is_grad_enabled())
        return _CrossEntropy.apply(hidden, self.weight, self.bias, others)

"""Muon (Jordan et al., 2024) for the hidden matrices, and AdamW for all other weights.

torch's Muon needs whole matrices. This one also works on the flat slices that ZeRO gives a rank.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.fragments import Fragment
from paracap.trainer.engine.torch_flags import tensor_cores
from paracap.trainer.models.kernels.softmax import Softmax
from paracap.trainer.models.placement import whole_shape

MOMENTUM, ITERATIONS = 0.95, 4
_QUINTIC = 3.4445, -4.775, 2.0315
_LIKE_ADAM = 0.2  # The root mean square of an update, so that one learning rate suits both.


def hidden_matrices(model: nn.Module) -> list[nn.Parameter]:
    """List the matrices, except for those that have a row for each token or position."""
    tables = {
        id(module.weight)
        for name, module in model.named_modules()
        if isinstance(module, nn.Embedding | Softmax) or name.endswith("lm_head")
    }
    return [w for w in model.parameters() if len(whole_shape(w)) == 2 and id(w) not in tables]


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, by a Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (first, third, fifth), x = _QUINTIC, matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), x, beta=first)
    return x


class Muon(torch.optim.AdamW):
    """It takes over the groups that are marked `orthogonal`, once it is bound to their slices."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments, fused=True)
        self._step_supports_amp_scaling = False  # So torch's loss scaler unscales for us.
        self._matrices: list[tuple[list[int], Fragment | None]] = []
        self._sharers: ProcessGroup | None = None

    def bind(
        self,
        matrices: Mapping[str, nn.Parameter],
        fragments: Sequence[Fragment],
        sharers: ProcessGroup | None,
    ) -> None:
        """`fragments` are this rank's, and `sharers` the ranks that have the other slices."""
        by_name, self._sharers = {fragment.name: fragment for fragment in fragments}, sharers
        self._matrices = [(whole_shape(one), by_name.get(name)) for name, one in matrices.items()]
        for master in {ours.master for _, ours in self._matrices if ours}:
            self.state[master] = {"step": torch.zeros(()), "exp_avg": torch.zeros_like(master)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        for group in groups:
            if group.get("orthogonal"):
                self._update(group)
        self.param_groups = [group for group in groups if not group.get("orthogonal")]
        try:
            if self.param_groups:  # Without any, torch would warn of CUDA graphs.
                super().step()
        finally:
            self.param_groups = groups

    def _update(self, group: dict[str, Any]) -> None:
        """ZeRO offers one flat master at a time, and all ranks go through the same matrices."""
        offered = {master for master in group["params"] if master.grad is not None}
        for master in offered & self.state.keys():
            self.state[master]["step"] += 1
        for shape, ours in self._matrices if offered else ():
            if ours is None:  # Under ZeRO 1 and 2, a matrix may lie wholly on other ranks.
                self._joined(shape, 0, torch.zeros(0))
            elif ours.master in offered:
                self._update_slice(shape, ours, group["lr"], group["weight_decay"])

    def _update_slice(self, shape: list[int], ours: Fragment, rate: float, decay: float) -> None:
        assert ours.master.grad is not None
        gradient, mean = map(ours.within, (ours.master.grad, self.state[ours.master]["exp_avg"]))
        ahead = gradient.lerp(mean.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)  # Nesterov's.
        whole = self._joined(shape, ours.start, ahead)
        with tensor_cores(whole.device):
            whole = orthogonalised(whole)
        update = whole.flatten()[ours.start : ours.start + ours.length].to(ahead.device)
        size = rate * _LIKE_ADAM * max(shape) ** 0.5
        ours.within(ours.master).mul_(1 - rate * decay).sub_(update, alpha=size)

    def _joined(self, shape: list[int], start: int, values: Tensor) -> Tensor:
        if self._sharers is None:
            return values.view(shape)
        whole = torch.zeros(shape, device=self._sharers.device)
        whole.view(-1)[start : start + len(values)] = values
        torch.distributed.all_reduce(whole)
        return whole

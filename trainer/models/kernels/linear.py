"""A linear layer that picks the fastest matrix product for its input on a CPU."""

import torch
from torch import Tensor, nn

from paracap.data_shards.common.matmul import linear, suits_onednn
from paracap.trainer.models.kernels.dropout import is_eager_on_cpu

# For so many rows, MKL's product is faster with the weight on the left.
FEW_ROWS = range(8, 57 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 257)


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """`input` is [items, inputs]."""
        few = not torch.is_grad_enabled() and is_eager_on_cpu(input) and len(input) in FEW_ROWS
        if few and not suits_onednn(input, self.weight):
            return torch.addmm(self.bias[:, None], self.weight, input.T).T
        return linear(input, self.weight, self.bias)

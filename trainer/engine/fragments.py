"""Weights and optimizer state on disk, as slices of each parameter's elements.

Every rank writes the slices that it updates, and reads those that overlap them. So the files
depend on no ZeRO stage and no number of ranks, and no rank ever holds the whole state.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from paracap.data_shards.common.errors import UserError
from paracap.trainer.artifacts.weights import save_tensors

MOMENTS = ("exp_avg", "exp_avg_sq")  # Muon has only the first.

ParameterSlices = dict[str, tuple[int, int]]  # For each parameter, the first element and the end.


@dataclass(frozen=True)
class Fragment:
    name: str
    start: int  # In the flattened parameter.
    length: int
    master: Tensor  # The fp32 tensor that the optimizer knows. It may hold many parameters.
    offset: int  # In the flattened master.

    def within(self, like_master: Tensor) -> Tensor:
        return like_master.detach().view(-1).narrow(0, self.offset, self.length)


def write_fragments(
    path: Path, fragments: Sequence[Fragment], optimizer: torch.optim.Optimizer | None
) -> ParameterSlices:
    """Write the weights, and their optimizer's moments if it is given."""
    tensors = {}
    for fragment in fragments:
        state = optimizer.state.get(fragment.master, {}) if optimizer else {}
        kinds = {"weight": fragment.master, **{key: state[key] for key in MOMENTS if key in state}}
        for kind, values in kinds.items():
            tensors[f"{fragment.name}/{kind}"] = fragment.within(values).cpu()
    save_tensors(path, tensors)
    return {f.name: (f.start, f.start + f.length) for f in fragments}


def count_updates(optimizer: torch.optim.Optimizer) -> int:
    return max((int(state["step"]) for state in optimizer.state.values() if state), default=0)


def read_fragments(
    files: Mapping[Path, ParameterSlices],
    fragments: Sequence[Fragment],
    optimizer: torch.optim.Optimizer,
    updates: int,
) -> None:
    with ExitStack() as stack:

        @cache
        def opened(path: Path) -> Any:
            return stack.enter_context(safetensors.safe_open(path, "pt"))

        for fragment in fragments:
            kinds = {"weight": fragment.master}
            if updates:
                state = _state_of(optimizer, fragment.master)
                state["step"].fill_(updates)
                kinds |= {key: state[key] for key in MOMENTS if key in state}
            missing = fragment.length
            for path, slices in files.items():
                start, stop = slices.get(fragment.name, (0, 0))
                first, end = max(start, fragment.start), min(stop, fragment.start + fragment.length)
                if first >= end:
                    continue
                missing -= end - first
                for kind, values in kinds.items():
                    stored = opened(path).get_slice(f"{fragment.name}/{kind}")
                    target = fragment.within(values)[first - fragment.start : end - fragment.start]
                    target.copy_(stored[first - start : end - start])
            if missing:
                raise UserError(
                    f"{next(iter(files)).parent} lacks some of {fragment.name}, and so is of "
                    "another model. Delete that folder."
                )


def _state_of(optimizer: torch.optim.Optimizer, master: Tensor) -> dict[str, Tensor]:
    """Return the optimizer's state of a tensor, which is made here if no step has made it yet."""
    state: dict[str, Tensor] = optimizer.state[master]
    if not state:
        state |= {key: torch.zeros_like(master) for key in MOMENTS}
        device = master.device if optimizer.defaults.get("fused") else "cpu"
        state["step"] = torch.zeros((), device=device)
    return state

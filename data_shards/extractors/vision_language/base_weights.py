"""Reading a vision-language model's weights one at a time, so that nobody need hold them all."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint


class BaseWeights:
    """Pairs the weights of a checkpoint's skeleton with the tensors in its files."""

    def __init__(self, checkpoint: Checkpoint, skeleton: Any) -> None:
        """Check that the files fit. Call this before any module is added or removed."""
        self._checkpoint = checkpoint
        self._files: dict[str, Path] = {}
        with checkpoint.reading():
            for path in checkpoint.weight_files:
                with safe_open(path, "numpy") as stored:
                    self._files |= dict.fromkeys(stored.keys(), path)
            stored_as = _stored_names(skeleton, self._files)
            self._untie_if_stored_apart(skeleton, stored_as)
            named = dict(skeleton.named_parameters(remove_duplicate=False))
            # Every stored name, with its weight. Tensors that the model does not use have none.
            self.weights = {name: named.get(own) for own, name in stored_as.items()}
            self._names = {id(weight): name for name, weight in self.weights.items()}
            shapes = checkpoint.shapes()
            for name, weight in named.items():
                if weight not in self:
                    raise ValueError(f"the weights lack {name}")
                if shapes[self._names[id(weight)]] != list(weight.shape):
                    raise ValueError(f"{name} has another shape than the config says")

    def __contains__(self, weight: nn.Parameter) -> bool:
        return id(weight) in self._names

    def read(self, stored_name: str) -> Tensor:
        """Return a tensor in its stored type. It maps the file, and takes no memory of its own."""
        with self._checkpoint.reading(), safe_open(self._files[stored_name], "pt") as stored:
            return stored.get_tensor(stored_name)

    def fill(self, weight: nn.Parameter, dtype: torch.dtype, device: Any = "cpu") -> None:
        give_values(weight, self.read(self._names[id(weight)]).to(device, dtype, copy=True))

    def _untie_if_stored_apart(self, skeleton: Any, stored_as: dict[str, str]) -> None:
        """Follow transformers, which trusts the files where the config wrongly ties weights."""
        for tied, source in skeleton.get_expanded_tied_weights_keys(all_submodels=True).items():
            names = [stored_as[name] for name in (tied, source) if name in stored_as]
            if len(names) == 2 and not torch.equal(*map(self.read, names)):
                owner, _, attribute = tied.rpartition(".")
                own = nn.Parameter(torch.empty_like(skeleton.get_parameter(tied)))
                setattr(skeleton.get_submodule(owner), attribute, own)


def give_values(weight: nn.Parameter, values: Tensor) -> None:
    """Make a skeleton's weight real. It stays the same object, so tied weights stay tied."""
    torch.utils.swap_tensors(weight, nn.Parameter(values, weight.requires_grad))


def _stored_names(skeleton: Any, names: Iterable[str]) -> dict[str, str]:
    """Map names in memory to names in the files, which keep those of an older transformers."""
    rules = get_model_conversion_mapping(skeleton)
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    prefix, known = skeleton.base_model_prefix, skeleton.state_dict()
    return {rename_source_key(name, renamings, [], prefix, known)[0]: name for name in names}

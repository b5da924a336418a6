"""Building and loading models on the ranks. Under ZeRO 3, no rank ever holds a whole one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import deepspeed
import torch
from torch import nn

from paracap.data_shards.common.allocator import returning_freed_memory
from paracap.trainer.artifacts.model_folder import load_info, load_placed
from paracap.trainer.artifacts.trained_model import ModelInfo, TrainedModel
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.config import DeepSpeedSettings
from paracap.trainer.engine.fragments import Fragment
from paracap.trainer.models.placement import Placement, for_inference, is_partitioned
from paracap.trainer.models.protocols import Model, ModelSpec


@dataclass(frozen=True)
class ModelBuilder:
    """All ranks call every method."""

    settings: DeepSpeedSettings
    group: ProcessGroup
    frozen_weights: str  # The value of `running.frozen_weights`.
    # Loading is a collective, so what is held must never depend on a rank's garbage collector.
    _held: dict[Path, Model] = field(default_factory=dict, init=False)

    @returning_freed_memory()
    def for_training(self, spec: ModelSpec) -> Model:
        frozen_type = self.settings.precision.frozen_type(self.frozen_weights)
        return _with_leaves(spec.build(Placement(self._adopt, frozen_type)))

    @returning_freed_memory()
    def for_use(self, folder: Path, info: ModelInfo | None = None) -> TrainedModel:
        """Load a model that will not train. `info` replaces the folder's own description."""
        placement = for_inference([self.group.device])
        if partitions := self.settings.zero_stage == 3:
            room = {device: size * self.group.size for device, size in placement.room.items()}
            placement = replace(placement, adopt=self._adopt, room=room)
        model = load_placed(folder, info or load_info(folder), placement, self.group.device)
        if partitions:
            # An engine without an optimizer only gathers each module's weights while it runs.
            config = self.settings.for_inference()
            engine = deepspeed.initialize(model=_with_leaves(model.network), config=config)
            vars(model.network)["_engine"] = engine[0]  # It must live as long as the model.
            model.network.any_rank = self.group.any
        return model

    def hold(self, folder: Path) -> Model:
        """Load a finished stage's network, and keep it for `borrow` until `release`."""
        network = self._held[folder] = self.borrow(folder)
        return network

    def borrow(self, folder: Path) -> Model:
        """Return the held network of a finished stage, or else load it for the caller alone."""
        return self._held[folder] if folder in self._held else self.for_use(folder).network

    def release(self) -> None:
        self._held.clear()

    def _adopt(self, weight: nn.Parameter) -> None:
        if self.settings.zero_stage == 3:
            config = self.settings.for_inference()
            deepspeed.zero.Init(nn.ParameterList([weight]), config_dict_or_path=config)
        elif self.settings.precision.weight_type == torch.float32:
            # Otherwise the engine moves it once it is cast, when it takes half the room.
            weight.data = weight.data.to(self.group.device)


def _with_leaves(model: Model) -> Model:
    """Have ZeRO 3 gather all the weights of an indivisible module before it runs."""
    if kinds := model.indivisible_kinds():
        deepspeed.utils.set_z3_leaf_modules(model, list(kinds))
    return model


def cast_weights(model: Model, dtype: torch.dtype) -> None:
    """Cast the weights, and no buffer. DeepSpeed would leave partitioned ones as they are."""
    weight: Any
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
        if is_partitioned(weight):
            weight.ds_tensor.data = weight.ds_tensor.to(dtype)


def held_fragments(weights: Mapping[str, Any], group: ProcessGroup) -> list[Fragment]:
    """Return this rank's slices of weights that no engine has yet. Rank 0 has the whole ones."""
    fragments = []
    for name, weight in weights.items():
        if is_partitioned(weight):
            start = group.rank * len(weight.ds_tensor)
            length = min(len(weight.ds_tensor), weight.ds_numel - start)
            fragments.append(Fragment(name, start, length, weight.ds_tensor, 0))
        elif group.is_main:
            fragments.append(Fragment(name, 0, weight.numel(), weight, 0))
    return [fragment for fragment in fragments if fragment.length > 0]

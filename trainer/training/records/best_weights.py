"""A stage's best weights so far, kept as fragments, and joined into one file when it ends."""

import shutil
from collections.abc import Collection
from pathlib import Path

from paracap.data_shards.common.files import sync, write_json
from paracap.trainer.artifacts.locations import CONFIG, WEIGHTS, read_config
from paracap.trainer.artifacts.model_folder import load_info, save_info, save_model
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.artifacts.weights import FRAGMENT_INDEX, FROZEN, StoredWeights, write_weights
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.engine import Engine
from paracap.trainer.engine.fragments import ParameterSlices
from paracap.trainer.models.protocols import Model

_FRAGMENTS = ("fragments-a", "fragments-b")  # One is written while config.json names the other.


class BestWeights:
    """The stage's folder is a model that loads at every moment. All ranks call every method."""

    def __init__(
        self, folder: Path, model: Model, trained: Collection[str], group: ProcessGroup
    ) -> None:
        """Store the weights that will not train now, before the engine casts or partitions them."""
        self._folder, self._group, self._parts = folder, group, list(model.parts())
        weights = model.weights_of(self._parts)
        self._shapes = {name: list(weights[name].shape) for name in trained}
        frozen = {name: weight.detach() for name, weight in weights.items() if name not in trained}
        group.on_main(lambda: write_weights(folder / FROZEN, frozen))

    def keep(self, engine: Engine, info: ModelInfo) -> None:
        """Make the engine's present weights the best."""
        inner = self._group.on_main(self._make_room)
        ours = inner / f"rank{self._group.rank:05d}.safetensors"

        def write_ours() -> tuple[str, ParameterSlices]:
            slices = engine.save_weights(ours)
            sync(ours)
            return ours.name, slices

        files = dict(self._group.gather(write_ours))

        def publish() -> None:
            write_json(inner / FRAGMENT_INDEX, {"shapes": self._shapes, "files": files}, None)
            save_info(info, self._folder, parts=sorted(self._parts), fragments=inner.name)
            (self._folder / WEIGHTS).unlink(missing_ok=True)

        self._group.on_main(publish)

    def finish(self) -> ModelInfo:
        """Join the fragments into model.safetensors, and return what is known of that model."""
        self._group.on_main(self._join)
        return self._group.locally(lambda: load_info(self._folder))

    def _in_use(self) -> str | None:
        is_model = (self._folder / CONFIG).exists()
        return read_config(self._folder).get("fragments") if is_model else None

    def _make_room(self) -> Path:
        inner = self._folder / next(name for name in _FRAGMENTS if name != self._in_use())
        shutil.rmtree(inner, ignore_errors=True)
        inner.mkdir()
        return inner

    def _join(self) -> None:
        if self._in_use():
            weights = StoredWeights(self._folder)
            save_model(load_info(self._folder), weights, self._parts, self._folder)
        for name in _FRAGMENTS:
            shutil.rmtree(self._folder / name, ignore_errors=True)
        (self._folder / FROZEN).unlink(missing_ok=True)

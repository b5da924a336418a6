"""A stage's best weights so far, kept as fragments, and joined when it ends."""

import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from paracap.data_shards.common.allocator import returning_freed_memory
from paracap.data_shards.common.files import copy_folder, sync, write_json
from paracap.trainer.artifacts.locations import CONFIG, read_config
from paracap.trainer.artifacts.model_folder import load_info, save_info, save_model
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.artifacts.weights import FRAGMENT_INDEX, FROZEN, StoredWeights, delete_weights
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.engine import Engine
from paracap.trainer.engine.fragments import ParameterSlices, write_fragments
from paracap.trainer.engine.partitioning import held_fragments
from paracap.trainer.models.placement import whole_shape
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
        self._trained = {name: whole_shape(weights[name]) for name in trained}
        frozen = {name: weight for name, weight in weights.items() if name not in trained}
        if not group.on_main((folder / FROZEN / FRAGMENT_INDEX).exists):
            self._write(
                folder / FROZEN,
                {name: whole_shape(weight) for name, weight in frozen.items()},
                lambda path: write_fragments(path, held_fragments(frozen, group), None),
            )

    def keep(self, engine: Engine, info: ModelInfo) -> None:
        """Make the engine's present weights the best."""
        in_use = self._group.on_main(self._in_use)
        inner = self._folder / next(name for name in _FRAGMENTS if name != in_use)
        self._write(inner, self._trained, engine.save_weights)

        def publish() -> None:
            save_info(info, self._folder, parts=sorted(self._parts), fragments=inner.name)
            delete_weights(self._folder)

        self._group.on_main(publish)

    def describe(
        self, info: ModelInfo, checkpoint: Path, files: dict[str, ParameterSlices]
    ) -> None:
        """Make a checkpoint of the stage a model that loads, wherever it is copied. For rank 0."""
        copy_folder(self._folder / FROZEN, checkpoint / FROZEN)
        for path in (checkpoint / FROZEN).iterdir():
            sync(path)
        write_json(checkpoint / FRAGMENT_INDEX, {"shapes": self._trained, "files": files}, None)
        save_info(info, checkpoint, parts=sorted(self._parts), fragments=".")

    def finish(self) -> ModelInfo:
        """Join the fragments into whole weights, and return what is known of that model."""
        self._group.on_main(self._join)
        return self._group.locally(lambda: load_info(self._folder))

    def _in_use(self) -> str | None:
        is_model = (self._folder / CONFIG).exists()
        return read_config(self._folder).get("fragments") if is_model else None

    def _write(
        self, inner: Path, shapes: dict[str, list[int]], write: Callable[[Path], ParameterSlices]
    ) -> None:
        """Fill a folder with each rank's fragments. The index comes last, and marks it whole."""
        group, ours = self._group, inner / f"rank{self._group.rank:05d}.safetensors"

        def make_room() -> None:
            shutil.rmtree(inner, ignore_errors=True)
            inner.mkdir(parents=True)

        group.on_main(make_room)
        index = {"shapes": shapes, "files": dict(group.gather(lambda: (ours.name, write(ours))))}
        group.on_main(lambda: write_json(inner / FRAGMENT_INDEX, index, None))

    @returning_freed_memory()
    def _join(self) -> None:
        if self._in_use():
            weights = StoredWeights(self._folder)
            save_model(load_info(self._folder), weights, self._parts, self._folder)
        (self._folder / FROZEN / FRAGMENT_INDEX).unlink(missing_ok=True)
        for name in (*_FRAGMENTS, FROZEN):
            shutil.rmtree(self._folder / name, ignore_errors=True)

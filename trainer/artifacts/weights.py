"""Reading a model folder's weights, one tensor at a time.

They are in model.safetensors, or while their stage still trains, in fragments: a folder with each
rank's slices of the flattened weights, beside one file of the weights that do not train.
"""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import file_sha256, fingerprint, replacing, usual_permissions
from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.trainer.artifacts.locations import WEIGHTS, read_config

if TYPE_CHECKING:  # `paracap inspect` counts weights without torch.
    from torch import Tensor

FROZEN = "frozen.safetensors"
FRAGMENT_INDEX = "index.json"


class StoredWeights(Mapping[str, "Tensor"]):
    def __init__(self, folder: Path) -> None:
        config = read_config(folder)
        fragments = config.get("fragments")
        self._whole = folder / (FROZEN if fragments else WEIGHTS)
        self._slices: dict[Path, dict[str, list[int]]] = {}
        self.shapes: dict[str, list[int]] = {}
        self._base: Checkpoint | None = None
        if config.get("parts") == []:  # All its weights are in transformers' form.
            self._base = Checkpoint.find(str(folder.resolve()))
            return
        with _opened(self._whole, "numpy") as stored:
            names = self._whole_names = set(stored.keys())
            self.shapes = {name: stored.get_slice(name).get_shape() for name in sorted(names)}
        if fragments:
            inner = folder / Path(fragments).name
            index = json.loads((inner / FRAGMENT_INDEX).read_bytes())
            self._slices = {inner / name: slices for name, slices in index["files"].items()}
            self.shapes |= index["shapes"]

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __getitem__(self, name: str) -> "Tensor":
        import torch

        shape = self.shapes[name]
        if name in self._whole_names:
            with _opened(self._whole, "pt") as stored:
                return stored.get_tensor(name)
        weight = torch.empty(math.prod(shape))
        for path, slices in self._slices.items():
            if name in slices:
                with _opened(path, "pt") as stored:
                    weight[slice(*slices[name])] = stored.get_tensor(f"{name}/weight")
        return weight.view(shape)

    def count(self) -> int:
        """Return the number of parameters."""
        return sum(map(math.prod, (self._base.shapes() if self._base else self.shapes).values()))

    def checksum(self) -> str:
        if self._base:
            return self._base.weights_hash()
        if not self._slices:
            return file_sha256(self._whole)
        return fingerprint([file_sha256(path) for path in (self._whole, *self._slices)])


@contextmanager
def _opened(path: Path, framework: str) -> Iterator[Any]:
    try:
        with safe_open(path, framework) as stored:
            yield stored
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Copy it again.") from None


def write_weights(path: Path, weights: Mapping[str, "Tensor"]) -> None:
    import safetensors.torch

    with replacing(path) as temporary, usual_permissions(temporary):
        safetensors.torch.save_file(dict(weights), temporary)

"""Reading and writing a model folder's weights, a little at a time.

They are in model.safetensors, or if they are large, in transformers' numbered pieces with an index.
While their stage still trains they are in fragments: one folder with each rank's slices of the
flattened weights that train, and one with those of the others.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import (
    PARTIAL,
    file_sha256,
    fingerprint,
    naming,
    sync,
    usual_permissions,
    write_json,
)
from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.trainer.artifacts.locations import WEIGHTS, read_config

if TYPE_CHECKING:  # `paracap inspect` counts weights without torch.
    from torch import Tensor

FROZEN = "frozen"
FRAGMENT_INDEX = "index.json"
PIECE_INDEX = f"{WEIGHTS}.index.json"
PIECE_BYTES = 500_000_000  # Writing holds one piece in memory.


class StoredWeights(Mapping[str, "Tensor"]):
    def __init__(self, folder: Path) -> None:
        config = read_config(folder)
        self._whole: dict[str, Path] = {}
        self._slices: dict[Path, dict[str, list[int]]] = {}
        self.shapes: dict[str, list[int]] = {}
        self._base: Checkpoint | None = None
        if config.get("parts") == []:  # All its weights are in transformers' form.
            self._base = Checkpoint.find(str(folder.resolve()))
        elif fragments := config.get("fragments"):
            for inner in (folder / FROZEN, folder / Path(fragments).name):
                index = json.loads((inner / FRAGMENT_INDEX).read_bytes())
                self._slices |= {inner / name: slices for name, slices in index["files"].items()}
                self.shapes |= index["shapes"]
        else:
            for path in _pieces_in(folder):
                with _opened(path, "numpy") as stored:
                    names = sorted(stored.keys())
                    self._whole |= dict.fromkeys(names, path)
                    self.shapes |= {name: stored.get_slice(name).get_shape() for name in names}

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __getitem__(self, name: str) -> "Tensor":
        import torch

        shape = self.shapes[name]
        if name in self._whole:
            with _opened(self._whole[name], "pt") as stored:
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
        hashes = [file_sha256(path) for path in sorted({*self._whole.values(), *self._slices})]
        return hashes[0] if len(hashes) == 1 else fingerprint(hashes)


def _pieces_in(folder: Path) -> list[Path]:
    if not (index := folder / PIECE_INDEX).exists():
        return [folder / WEIGHTS]
    try:
        names = json.loads(index.read_bytes())["weight_map"].values()
        return sorted({folder / Path(name).name for name in names})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{index} is damaged ({error}). Copy it again.") from None


@contextmanager
def _opened(path: Path, framework: str) -> Iterator[Any]:
    try:
        with safe_open(path, framework) as stored:
            yield stored
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Copy it again.") from None


def write_weights(folder: Path, weights: Iterable[tuple[str, "Tensor"]]) -> None:
    """Replace the weights in a folder. Nothing may name them until this has returned."""
    folder.mkdir(parents=True, exist_ok=True)
    delete_weights(folder)
    written: dict[Path, list[str]] = {}
    piece: dict[str, Tensor] = {}
    total = 0

    def flush() -> None:
        path = folder / f"model-{len(written) + 1:05d}.safetensors{PARTIAL}"
        save_tensors(path, piece)
        written[path] = list(piece)
        piece.clear()

    try:
        for name, weight in weights:
            if piece and sum(one.nbytes for one in (*piece.values(), weight)) > PIECE_BYTES:
                flush()
            piece[name], total = weight.detach(), total + weight.nbytes
        flush()
    except BaseException:  # On a full disk, even the logs need that room.
        delete_weights(folder)
        raise
    files: dict[str, str] = {}
    for number, (path, names) in enumerate(written.items(), 1):
        final = f"model-{number:05d}-of-{len(written):05d}.safetensors"
        files |= dict.fromkeys(names, final)
        path.rename(folder / (final if len(written) > 1 else WEIGHTS))
    if len(written) > 1:
        write_json(folder / PIECE_INDEX, {"metadata": {"total_size": total}, "weight_map": files})
    sync(folder)


def delete_weights(folder: Path) -> None:
    for path in folder.glob("model*.safetensors*"):
        path.unlink()


def save_tensors(path: Path, tensors: dict[str, "Tensor"]) -> None:
    """Write one file of a run, and flush it to the disk."""
    import safetensors.torch

    with naming(path), usual_permissions(path):
        safetensors.torch.save_file(tensors, path)
    sync(path)

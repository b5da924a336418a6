"""Read a detector's weights without running code, check them, and keep a copy."""

import codecs
import hashlib
import io
import logging
import os
import pickle
import re
import tempfile
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from paracap.data_shards.common.errors import UserError

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]

# Heads that make no regions, and values that the config gives or that only training uses.
_EXTRAS = re.compile(
    r"roi_heads\.(mask_head|keypoint_head|box_predictor\.(cls_embedding|fc_attr|attr_score))\..*"
    r"|proposal_generator\.anchor_generator\.cell_anchors\..*|pixel_(mean|std)"
    r"|.*\.num_batches_tracked"
)
_ZIP = b"PK\x03\x04"
_OLD_TORCH = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
_NUMPY: dict[str, Any] = {"numpy.ndarray": np.ndarray, "numpy.dtype": np.dtype} | {
    f"numpy.{core}.{name}": example.__reduce_ex__(protocol)[0]
    for core in ("core", "_core")  # Before and since NumPy 2.
    for name, example, protocol in (
        ("multiarray._reconstruct", np.zeros(1), 2),
        ("multiarray.scalar", np.float32(0), 2),
        ("numeric._frombuffer", np.zeros(1), 5),
    )
}


def read_weights(path: Path) -> Weights:
    """Read safetensors, PyTorch's own format or a pickle of arrays, whatever the file's name."""
    if not path.is_file():
        raise UserError(f"--weights {path} is no file. Download the checkpoint, and give its path.")
    with path.open("rb") as stream:
        start = stream.read(32)
        stream.seek(0)
        try:
            if start[8:9] == b"{":
                content: Any = safetensors.torch.load_file(path)
            elif start.startswith(_ZIP) or _OLD_TORCH in start:
                content = _load_torch(stream)
            else:
                content = _ArrayUnpickler(stream, encoding="latin1").load()
            content = content.get("model", content)
            return {
                name.removeprefix("module."): _as_tensor(value)
                for name, value in content.items()
                if isinstance(value, Tensor | np.ndarray)
            }
        except Exception as error:  # A damaged pickle can raise anything.
            if named := re.search(r"GLOBAL (\S+)", str(error)):
                raise UserError(
                    f"{path} holds a Python object ({named[1]}), and loading that could run code. "
                    "If you trust the file, save its model's weights alone in a new one."
                ) from None
            if "not in the zipfile format" in str(error):
                raise UserError(
                    f"{path} holds tensors in the format of PyTorch before 1.6, which torch "
                    f"{torch.__version__} no longer reads safely. Run this command with torch "
                    "2.14, or if you trust the file, save its weights again with torch.save."
                ) from None
            cause = " ".join(str(error).split())[:200]
            raise UserError(
                f"{path} is damaged, or no detectron2 checkpoint ({cause}). Fetch it again."
            ) from None


def needed_weights(found: Weights, model: Mapping[str, Tensor], misfit: str) -> Weights:
    """Return just the weights that the state dict `model` has. `misfit` begins any error."""
    needed = [name for name in model if not _EXTRAS.fullmatch(name)]
    present = [name for name in needed if name in found]
    faults = {
        "missing": [name for name in needed if name not in found],
        "of another shape": [
            f"{name} ({[*found[name].shape]}, not {[*model[name].shape]})"
            for name in present
            if found[name].shape != model[name].shape
        ],
        # A ResNet-101 has every weight of a ResNet-50, in the same shape.
        "left over": [name for name in found if name not in model and not _EXTRAS.fullmatch(name)],
        "not finite": [name for name in present if not found[name].isfinite().all()],
    }
    listed = [f"{len(names)} {how}, such as {names[0]}" for how, names in faults.items() if names]
    if listed:
        raise UserError(
            f"{misfit}. Weights: {'; '.join(listed)}. "
            "Give a whole detector's checkpoint, with the config that it was trained with."
        )
    return {name: found[name].float().contiguous() for name in needed}


def weights_sha256(weights: Weights) -> str:
    """Hash the weights' names and values, so that the hash is the same in any file format."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(weights[name].numpy().data)
    return digest.hexdigest()


def keep_copy(weights: Weights, sha256: str) -> None:
    """Cache the weights by their hash, so that no file which a model names is ever opened."""
    path = _copy_path(sha256)
    try:
        if not _holds(path, sha256):
            path.parent.mkdir(parents=True, exist_ok=True)
            # A folder of its own, since the tasks of a job array all write at once.
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                separate = {name: weight.clone() for name, weight in weights.items()}
                safetensors.torch.save_file(separate, Path(folder, path.name))
                Path(folder, path.name).replace(path)
            log.info(f"A copy of the detector's weights is in {path}, for captioning photos.")
    except (OSError, safetensors.SafetensorError) as error:
        log.warning(f"Cannot write {path} ({error}), so captioning photos will need --weights.")


def read_copy(sha256: str) -> Weights | None:
    if re.fullmatch("[0-9a-f]{64}", sha256) and _holds(path := _copy_path(sha256), sha256):
        return safetensors.torch.load_file(path)
    return None


def _copy_path(sha256: str) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "paracap", "detectors", f"{sha256}.safetensors")


def _holds(path: Path, sha256: str) -> bool:
    try:
        return weights_sha256(safetensors.torch.load_file(path)) == sha256
    except (OSError, safetensors.SafetensorError):
        return False


def _as_tensor(value: Any) -> Tensor:
    return value.detach() if isinstance(value, Tensor) else torch.from_numpy(value.copy())


def _load_torch(stream: Any) -> Any:
    dtypes = [type(np.dtype(code)) for code in "efdil"]
    allowed: list[Any] = [*((thing, name) for name, thing in _NUMPY.items()), *dtypes]
    with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
        return torch.load(stream, map_location="cpu", weights_only=True)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds dicts, arrays and tensors, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = _NUMPY | {
            "collections.OrderedDict": OrderedDict,
            "_codecs.encode": codecs.encode,
            "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
            # PyTorch's own function of this name unpickles without limits.
            "torch.storage._load_from_bytes": lambda content: _load_torch(io.BytesIO(content)),
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")
        return allowed[f"{module}.{name}"]

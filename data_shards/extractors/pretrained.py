"""Find, load and hash pretrained networks, which are named by hub name or folder."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.hub import download

CONFIG, WEIGHTS = "config.json", "model*.safetensors*"
# An image processor saves preprocessor_config.json, and a whole processor processor_config.json.
PREPROCESSING = "*processor_config.json"


def lasting_name(name: str) -> str:
    """Make a folder's name absolute, so that it means the same from any working folder."""
    return str(Path(name).resolve()) if os.path.exists(name) else name


def model_type(name: str) -> str | None:
    """Read a model's type without its weights, to refuse a wrong flag before a long download."""
    with _loading(name, [CONFIG]) as folder:
        return json.loads((folder / CONFIG).read_bytes()).get("model_type")


@contextmanager
def model_folder(name: str, *further_files: str) -> Iterator[Path]:
    """Yield a model's folder, and turn any failure to load from it into a UserError."""
    with _loading(name, [CONFIG, PREPROCESSING, WEIGHTS, *further_files]) as folder:
        if not any(folder.glob(WEIGHTS)):
            raise UserError(f"Extractor {name} has no model.safetensors. Choose one that has.")
        yield folder


def picture_settings(folder: Path) -> dict[str, Any]:
    """Return the size, mean and deviation that a transformers model wants its pictures in."""
    if (own := folder / "preprocessor_config.json").exists():
        return json.loads(own.read_bytes())
    return json.loads((folder / "processor_config.json").read_bytes())["image_processor"]


def load_transformers(class_name: str, folder: Path, **options: Any) -> Any:
    import transformers

    # Loading a tower of a larger checkpoint lists every weight that it does not need.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = getattr(transformers, class_name).from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **options
    )
    if report["missing_keys"]:
        raise ValueError(f"the weights lack {min(report['missing_keys'])}")
    return model


def weights_hash(module: nn.Module) -> str:
    """Hash a sample of each weight. Names are left out, since library versions change them."""
    digests = []
    for weight in module.parameters():
        # Position tables are resampled for the resolution, with a processor's own rounding.
        if weight.ndim != 3:
            sample = weight.detach().flatten()[:: max(weight.numel() // 64, 1)]
            digests.append(hashlib.sha256(sample.contiguous().numpy().tobytes()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


@contextmanager
def _loading(name: str, patterns: list[str]) -> Iterator[Path]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    folder = Path(name) if os.path.isdir(name) else _download(name, patterns)
    try:
        yield folder
    except UserError:
        raise
    except ModuleNotFoundError as error:
        raise UserError(f"Extractor {name} needs the package {error.name}. Install it.") from None
    except Exception as error:  # The libraries raise many kinds for a damaged folder.
        raise UserError(
            f"Cannot load extractor {name} from {folder}: {error}. Fetch its files again."
        ) from None


def _is_complete(folder: Path, patterns: list[str]) -> bool:
    """Tell whether all files are cached. A cut download, or another program's, leaves only some."""
    from_timm = "architecture" in json.loads((folder / CONFIG).read_bytes())
    needed = set(patterns) - ({PREPROCESSING} if from_timm else set())
    return all(any(folder.glob(pattern)) for pattern in needed)


def _download(name: str, patterns: list[str]) -> Path:
    # The cache comes first: it works offline, and the weights never change under a model.
    with suppress(UserError, OSError, ValueError):
        if _is_complete(folder := download(name, patterns, cached_only=True), patterns):
            return folder
    if WEIGHTS in patterns:
        logging.getLogger(__name__).info(f"Downloading extractor {name}.")
    return download(name, patterns, examples="facebook/dinov2-small or timm/resnet50.a1_in1k")

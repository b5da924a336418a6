"""A vision-language model's files in transformers' format, in a folder or on the hub."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from safetensors import safe_open

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.common.hub import download
from paracap.data_shards.extractors.vision_language.families import Family, family_of

CONFIG, WEIGHTS = "config.json", "model*.safetensors"
# Neither code nor pickles are fetched.
SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "README.md"]
_SAMPLED = 64  # Values of each weight, for a hash that is quick at any size.


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    @classmethod
    def find_config(cls, name: str, revision: str | None = None) -> "Checkpoint":
        """Find a model by its folder or hub name, and download nothing but its config."""
        if os.path.isdir(name) or os.path.isabs(name):
            found = cls(Path(name).resolve())
        else:
            found = cls(download(name, [CONFIG], revision=revision))
        family_of(found.config, name)
        return found

    def with_files(self, patterns: list[str]) -> "Checkpoint":
        """Download more of a model from the hub. A folder has all that it will ever have."""
        if self.revision is None:
            return self
        return Checkpoint(download(self.name, patterns, revision=self.revision))

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> "Checkpoint":
        """Find a whole model. Its family is checked before a long download."""
        found = cls.find_config(name, revision)
        if not os.path.isdir(name):
            found = found.with_files([*SMALL_FILES, WEIGHTS])
        if not found.weight_files:
            raise UserError(
                f"{name} has no weights in safetensors format, and Paracap never opens a pickle. "
                "Choose a model that has them, or convert this one with `save_pretrained`."
            )
        return found

    @cached_property
    def config(self) -> dict[str, Any]:
        with self.reading():
            return dict(json.loads((self.folder / CONFIG).read_bytes()))

    @property
    def family(self) -> Family:
        return family_of(self.config, self.name)

    @property
    def revision(self) -> str | None:
        """The hub's commit, if the folder is in the hub's cache."""
        repository = self.folder.parent.parent.name
        is_cached = self.folder.parent.name == "snapshots" and repository.startswith("models--")
        return self.folder.name if is_cached else None

    @property
    def name(self) -> str:
        """The name on the hub, or else the folder's path."""
        if self.revision is None:
            return str(self.folder)
        return self.folder.parent.parent.name.removeprefix("models--").replace("--", "/", 1)

    @property
    def public_name(self) -> str:
        """The name without a local path, for files that are shared."""
        return self.name if self.revision else self.folder.name

    @property
    def licence(self) -> str | None:
        """The licence that the model's card states."""
        import yaml
        from huggingface_hub import metadata_load

        with suppress(OSError, ValueError, yaml.YAMLError):
            stated = metadata_load(self.folder / "README.md") or {}
            return stated.get("license_name") or stated.get("license")
        return None

    @property
    def weight_files(self) -> list[Path]:
        return sorted(self.folder.glob(WEIGHTS))

    def shapes(self) -> dict[str, list[int]]:
        shapes: dict[str, list[int]] = {}
        with self.reading():
            for path in self.weight_files:
                with safe_open(path, "numpy") as stored:
                    names = stored.keys()
                    shapes |= {name: stored.get_slice(name).get_shape() for name in names}
        return shapes

    def is_vision_weight(self, name: str) -> bool:
        return not set(self.family.vision_modules).isdisjoint(name.split(".")[:2])

    def weights_hash(self, vision_only: bool = False) -> str:
        """Hash a sample of each weight. A copy in a wider type or under new names hashes alike."""
        with self.reading():
            stamps = tuple((p, p.stat().st_size, p.stat().st_mtime_ns) for p in self.weight_files)
            digests = _digests(stamps).items()
        return fingerprint(
            sorted(one for name, one in digests if not vision_only or self.is_vision_weight(name))
        )

    def load_config(self) -> Any:
        """Load the config as transformers sees it, with the defaults that the file leaves out."""
        with self.reading():
            return _transformers().AutoConfig.from_pretrained(self.folder, trust_remote_code=False)

    def load_processor(self) -> Any:
        with self.reading():
            load = _transformers().AutoProcessor.from_pretrained
            processor = load(self.folder, trust_remote_code=False)
        if not getattr(processor, "chat_template", None):
            raise UserError(
                f"{self.name} has no processor with a chat template. Choose the model's "
                "instruction-tuned version, or copy its processor's files into the folder."
            )
        return processor

    def skeleton(self) -> Any:
        """Build the model from its config alone. Its weights have shapes, but take no memory."""
        from accelerate import init_empty_weights

        config, options = self.load_config(), {"attn_implementation": "sdpa", "dtype": "float32"}
        with self.reading(), init_empty_weights(include_buffers=False):
            network = _transformers().AutoModelForImageTextToText.from_config(config, **options)
        network.tie_weights()
        return network

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn any failure within the block into a message that names this model."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # The libraries raise many kinds for a damaged folder.
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"Cannot load the model {self.name} ({cause}). Fetch or copy its files again."
            ) from None


@cache
def _digests(files: tuple[tuple[Path, int, int], ...]) -> dict[str, str]:
    """Hash each weight's sample. A file comes with its size and time, so a change is seen."""
    digests = {}
    for path, _, _ in files:
        with safe_open(path, "pt") as stored:
            names = stored.keys()
            for name in names:
                values = stored.get_tensor(name).flatten()
                sample = values[:: max(len(values) // _SAMPLED, 1)].float().numpy()
                digests[name] = hashlib.sha256(sample.tobytes()).hexdigest()
    return digests


def _transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers

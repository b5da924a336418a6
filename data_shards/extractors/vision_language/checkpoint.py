"""A vision-language model's files in transformers' format, in a folder or on the hub."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import safe_open

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.common.hub import download
from paracap.data_shards.extractors.vision_language.families import Family, family_of

CONFIG, WEIGHTS = "config.json", "model*.safetensors"
# Neither code nor pickles are fetched.
FILES = ["*.json", WEIGHTS, "*.txt", "*.jinja", "*.model", "README.md"]
_SAMPLED = 64  # Values of each weight, for a hash that is quick at any size.


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> "Checkpoint":
        """Find a model by its folder or hub name. Its family is checked before a long download."""
        if os.path.isdir(name) or os.path.isabs(name):
            found = cls(Path(name).resolve())
        else:
            family_of(cls(download(name, [CONFIG], revision=revision)).config, name)
            found = cls(download(name, FILES, revision=revision))
        family_of(found.config, name)
        if not found.weight_files:
            raise UserError(
                f"{name} has no weights in safetensors format, and Paracap never opens a pickle. "
                "Choose a model that has them, or convert this one with `save_pretrained`."
            )
        return found

    @cached_property
    def config(self) -> dict[str, Any]:
        with self._reading():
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
        with self._reading():
            for path in self.weight_files:
                with safe_open(path, "numpy") as stored:
                    names = stored.keys()
                    shapes |= {name: stored.get_slice(name).get_shape() for name in names}
        return shapes

    def is_vision_weight(self, name: str) -> bool:
        return not set(self.family.vision_modules).isdisjoint(name.split(".")[:2])

    def weights_hash(self, vision_only: bool = False) -> str:
        """Hash a sample of each weight. A copy in a wider type or under new names hashes alike."""
        digests = []
        with self._reading():
            for path in self.weight_files:
                with safe_open(path, "pt") as stored:
                    names = stored.keys()
                    for name in filter(self.is_vision_weight if vision_only else None, names):
                        values = stored.get_tensor(name).flatten()
                        sample = values[:: max(len(values) // _SAMPLED, 1)].float().numpy()
                        digests.append(hashlib.sha256(sample.tobytes()).hexdigest())
        return fingerprint(sorted(digests))

    def load_config(self) -> Any:
        """Load the config as transformers sees it, with the defaults that the file leaves out."""
        with self._reading():
            return _transformers().AutoConfig.from_pretrained(self.folder, trust_remote_code=False)

    def load_processor(self) -> Any:
        with self._reading():
            load = _transformers().AutoProcessor.from_pretrained
            processor = load(self.folder, trust_remote_code=False)
        if not getattr(processor, "chat_template", None):
            raise UserError(
                f"{self.name} has no processor with a chat template. Choose the model's "
                "instruction-tuned version, or copy its processor's files into the folder."
            )
        return processor

    def load_network(self) -> Any:
        """Load the whole model in fp32, on the host."""
        from paracap.data_shards.extractors.pretrained import load_transformers  # It needs torch.

        options = {"attn_implementation": "sdpa", "trust_remote_code": False}
        with self._reading():
            return load_transformers("AutoModelForImageTextToText", self.folder, **options)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # The libraries raise many kinds for a damaged folder.
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"Cannot load the model {self.name} ({cause}). Fetch or copy its files again."
            ) from None


def _transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers

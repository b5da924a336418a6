"""SigLIP's text tower, which puts a sentence's vector near that of the picture it describes."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from paracap.data_shards.common.devices import choose_device, extracting
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.matmul import freeze
from paracap.data_shards.extractors import pretrained
from paracap.data_shards.extractors.base import as_half
from paracap.data_shards.format.records import SENTENCE_VECTORS, Identity

_TOKENIZER_FILES = ("tokenizer*", "*.model")
_COUNTED_AT_ONCE = 1000


class TextTower:
    batch = 32

    def __init__(self, name: str, device: str | None) -> None:
        from transformers import AutoTokenizer

        with pretrained.model_folder(name, *_TOKENIZER_FILES) as folder:
            if not any(folder.glob(_TOKENIZER_FILES[0])):
                raise UserError(f"Extractor {name} has no tokenizer. Add its files to the folder.")
            self._network = pretrained.load_transformers("SiglipTextModel", folder)
            vision = pretrained.load_transformers("SiglipVisionModel", folder)
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self.length: int = self._network.config.max_position_embeddings
        self.identity: Identity = {
            "kind": SENTENCE_VECTORS,
            "name": pretrained.lasting_name(name),
            "weights": pretrained.weights_hash(self._network),
            "picture_weights": pretrained.weights_hash(vision),
            "feature_size": self._network.head.out_features,
            "boxes": False,
        }
        self._device = choose_device(device)
        freeze(self._network, self._device)

    @torch.inference_mode()
    def embed(self, sentences: Sequence[str]) -> NDArray[np.float16]:
        """The tower was trained on lower-case text that is padded to one length, without a mask."""
        tokens = self._tokenizer(
            [text.lower() for text in sentences],
            padding="max_length",
            truncation=True,
            max_length=self.length,
            split_special_tokens=True,
            return_tensors="pt",
        )["input_ids"]
        with extracting(self._device):
            vectors = self._network(tokens.to(self._device)).pooler_output
        return as_half(vectors.float().cpu().numpy(), self.identity["name"])

    def count_cut(self, sentences: Iterable[str]) -> int:
        """Count the sentences whose ends their vectors leave out."""
        remaining, cut = (text.lower() for text in sentences), 0
        while some := list(islice(remaining, _COUNTED_AT_ONCE)):
            found = self._tokenizer(some, split_special_tokens=True, verbose=False)["input_ids"]
            cut += sum(len(tokens) > self.length for tokens in found)
        return cut

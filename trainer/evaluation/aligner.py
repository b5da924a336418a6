"""Which regions a model ties to each word of a caption."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import Identity, Regions
from paracap.trainer.artifacts.locations import CONFIG, STAGE_MODELS, find_model, read_config
from paracap.trainer.artifacts.model_folder import load_model
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.protocols import Model
from paracap.trainer.models.shared.alignment import align
from paracap.trainer.tasks.constraint import encode_targets

Weights = NDArray[np.float32]


def require_boxes(extractor: Identity, place: object) -> None:
    if not extractor.get("boxes", True):
        raise UserError(
            f"The features of {place} have no boxes, so its regions cannot be placed in a picture. "
            "Use features with boxes."
        )


@dataclass(frozen=True)
class Aligner:
    model: TrainedModel
    text_encoder: Model | None  # Without it, the decoder's attention is used.

    @classmethod
    def load(cls, path: Path, device: str | None) -> "Aligner":
        folder = find_model(path, "caption")
        if (config := read_config(folder))["kind"] == "pretrained":
            raise UserError(
                f"{path} is a pretrained model, whose words Paracap cannot align with regions. "
                "Name a model that was trained from scratch."
            )
        if not config["architecture"].get("bridge", {}).get("reads_regions", True):
            raise UserError(
                f"{path} has learned from text alone, and reads a picture as a whole. Name a model "
                "that was trained on pictures too."
            )
        require_boxes(config["extractor"], path)
        return cls.within(path, load_model(folder, device), lambda s: load_model(s, device).network)

    @classmethod
    def within(cls, run: Path, model: TrainedModel, load: Callable[[Path], Model]) -> "Aligner":
        """Use the text encoder that the model was trained against, if `run` has it."""
        if model.constraint is not None:
            stage = run / STAGE_MODELS / Path(model.constraint["text_encoder"]).name
            if (stage / CONFIG).is_file():
                return cls(model, load(stage))
        return cls(model, None)

    @property
    def method(self) -> str:
        return "the constraint's alignment" if self.text_encoder else "the decoder's attention"

    @torch.no_grad()
    def by_token(self, regions: Regions, sentences: Sequence[Sequence[int]]) -> list[Weights]:
        """Return each sentence's weights, [tokens, heads, regions]."""
        network, device = self.model.network, self.model.device
        collator = network.spec.collator
        source = collator.pictures([regions])
        memory = network.encode(to_device(source, device))
        targets: Any = to_device(collator.targets(source, [sentences]), device)
        if self.text_encoder is None or self.model.constraint is None:
            weights = network.attention(memory, targets)
        else:
            words, scale = (
                encode_targets(self.text_encoder, targets),
                self.model.constraint["scale"],
            )
            weights = align(
                words, targets.by_source, memory, network.spec.architecture()["heads"], scale
            ).weights
        return [part[:-1].numpy() for part in weights.float().cpu().split(targets.lengths)]

    def by_word(self, regions: Regions, caption: str) -> tuple[list[str], Weights]:
        """Return the words, and the first head's weights [words, regions] (Wen's Figure 5)."""
        words, ids, owners = self.model.tokenizer.encode_words(caption)
        if not ids:
            raise UserError(f"The caption '{caption}' has no words. Give it some.")
        weights = self.by_token(regions, [ids])[0][:, 0]
        ends = sorted(set(owners))  # One piece may spell several words of a script without spaces.
        labels = ["".join(words[a + 1 : b + 1]) for a, b in zip([-1, *ends], ends, strict=False)]
        return labels, np.stack([weights[np.equal(owners, end)].mean(0) for end in ends])

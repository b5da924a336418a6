"""A pretrained vision-language model behind the model protocol."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from paracap.data_shards.common.devices import total_memory
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.vision_language.base_weights import BaseWeights
from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.data_shards.extractors.vision_language.geometry import picture_geometry
from paracap.data_shards.extractors.vision_language.tower import picture_vectors
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.placement import ON_THE_HOST, Placement, each_whole
from paracap.trainer.models.pretrained.chat import ChatTokenizer
from paracap.trainer.models.pretrained.collator import Answers, ChatCollator, Prompts
from paracap.trainer.models.pretrained.language_model import LanguageModel
from paracap.trainer.models.pretrained.loading import load_weights
from paracap.trainer.models.pretrained.pixels import PictureProcessor
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.models.pretrained.size import cached_values, count_weights
from paracap.trainer.models.pretrained.states import OwnRowState, SharedRowState
from paracap.trainer.models.pretrained.trained import LANGUAGE, VISION, mark_trained
from paracap.trainer.models.protocols import Bans, DecodingState, Model
from paracap.trainer.models.recomputation import recompute
from paracap.trainer.models.sizes import most_cached_tokens


@dataclass(frozen=True)
class PretrainedSpec:
    base: Checkpoint
    tokenizer: ChatTokenizer
    settings: PretrainedSettings
    origin: dict[str, Any]  # The name and licence of the public model that `base` comes from.
    # The resolution and the tiles, if the model runs its vision side and not only reads vectors.
    picture_size: tuple[int, bool] | None = None

    kind: ClassVar[str] = "pretrained"
    innate_abilities: ClassVar[tuple[str, ...]] = ("caption", "paraphrase")

    @cached_property
    def collator(self) -> ChatCollator:
        picture_id = self.base.load_config().image_token_id
        processor = PictureProcessor(self.base, *self.picture_size) if self.picture_size else None
        shares_rows = self.base.family.shares_rows
        return ChatCollator(self.tokenizer, self.settings, picture_id, shares_rows, processor)

    def build(self, placement: Placement = ON_THE_HOST) -> "PretrainedModel":
        return PretrainedModel(self, placement)

    def trained_parts(self, reads_pictures: bool) -> tuple[str, ...]:
        return (LANGUAGE, VISION) if reads_pictures else (LANGUAGE,)

    def transferred_parts(self, transfer: str) -> tuple[str, ...]:
        return (LANGUAGE, VISION) if transfer == "both" else ()

    @cached_property
    def base_record(self) -> dict[str, Any]:
        """What finds the base model again, and shows that it is still the same."""
        base = self.base
        return {"name": base.name, "revision": base.revision, "weights": base.weights_hash()}

    def architecture(self) -> dict[str, Any]:
        return {"base": self.base_record, "origin": self.origin, **self.settings.model_dump()}

    def describe(self) -> str:
        return f"{self.origin['name']} ({self.base.family.title})"


class PretrainedModel(Model):
    spec: PretrainedSpec

    def __init__(self, spec: PretrainedSpec, placement: Placement) -> None:
        super().__init__()
        self.spec, self.network, family = spec, spec.base.skeleton(), spec.base.family
        stored = BaseWeights(spec.base, self.network)
        self._parts = mark_trained(self.network, family, spec.settings)
        for name in () if spec.picture_size else family.vision_modules:
            delattr(self.network.model, name)  # The shards hold their output.
        self._language = LanguageModel(self.network, family)
        config = self.network.config
        picture = picture_geometry(config, family, *(spec.picture_size or (None, False)))
        self._layers = count_weights(getattr(self.network.model, family.language_module).layers)
        self._tower = picture.patches * sum(
            count_weights(getattr(self.network.model, name))
            for name in (family.vision_modules if spec.picture_size else ())
        )
        load_weights(self.network, stored, placement, self._language.norm_weight)
        if not family.shares_rows:
            # ZeRO 3 releases an indivisible layer too soon if its input needs no gradient.
            self.network.get_input_embeddings().register_forward_hook(_needing_gradient)

    @property
    def most_decoded_inputs(self) -> float:
        return most_cached_tokens(cached_values(self._language.config), total_memory(self.device))

    def encode(self, sources: Prompts) -> Prompts:
        """Run at most the vision side, since prompts are read together with their answers."""
        if sources.pixels is None:
            return sources
        picture_id = self.spec.collator.picture_id
        counts = [int((prompt.tokens == picture_id).sum()) for prompt in sources.prompts]
        vectors = picture_vectors(self.network.model, sources.pixels, counts)
        return replace(sources, vectors=vectors, pixels=None)

    def loss(
        self,
        encoded: Prompts,
        targets: Answers,
        token_weights: Tensor,
        smoothing: float,
        bans: Bans | None = None,
    ) -> Tensor:
        rows = targets.rows
        vectors = [encoded.vectors[owner] for owner in rows.owners] if encoded.vectors else []
        mask = self._language.mask_of(rows)
        logits = self._language.logits(
            rows.tokens, rows.positions, mask, rows.branches > 0, vectors
        )
        if bans:
            banned = torch.zeros(2, logits.shape[1], dtype=torch.bool, device=logits.device)
            banned[:, list(bans.always)] = banned[1, bans.sometimes] = True
            logits = logits.masked_fill(banned[bans.where.long()], -torch.inf)
        losses = nn.functional.cross_entropy(
            logits, targets.labels, reduction="none", label_smoothing=smoothing
        )
        return (losses * token_weights).sum()

    def start(self, encoded: Prompts, steps: int) -> DecodingState:
        unanswered: list[Any] = [(owner, []) for owner in range(len(encoded.prompts))]
        prompts = to_device(self.spec.collator.rows(encoded, unanswered), self.device)
        if self.spec.collator.shares_rows:
            return SharedRowState(self._language, prompts, encoded.vectors, steps)
        return OwnRowState(self._language, prompts, encoded.vectors)

    def operations(self, sources: Prompts, target_tokens: float) -> float:
        settings, text = self.spec.settings, self._language.config
        tokens = sum(len(prompt.tokens) for prompt in sources.prompts) + target_tokens
        pictures = len(sources.prompts) if sources.pixels else 0
        # Frozen weights get no gradient, which spares one of three products.
        layers = (4 if settings.train == "lora" else 6) * self._layers
        head = (6 if settings.train == "language_model" else 4) * text.vocab_size * text.hidden_size
        tower = (6 if settings.vision == "tower" else 2) * self._tower
        return tokens * layers + target_tokens * head + pictures * tower

    def parts(self) -> dict[str, list[nn.Parameter]]:
        return self._parts

    @contextmanager
    def decoding_without_dropout(self) -> Iterator[None]:
        was_training = self.training
        self.train(False)
        try:
            yield
        finally:
            self.train(was_training)

    def enable_recomputation(self) -> None:
        recompute([one for one in self.modules() if isinstance(one, GradientCheckpointingLayer)])

    def indivisible_kinds(self) -> set[type[nn.Module]]:
        """These are the attention in SigLIP's head, and Qwen3.5's linear attention.

        The latter's whole layer counts, since ZeRO 3 does not see inputs that are passed by name.
        """
        return {
            type(module)
            for module in self.modules()
            if isinstance(module, nn.MultiheadAttention) or hasattr(module, "linear_attn")
        }

    def compile_parts(self) -> None:
        raise UserError("A pretrained model cannot be compiled. Switch compiling off.")

    @torch.no_grad()
    def inherit(
        self, weights: Mapping[str, Tensor], parts: Collection[str], same_features: bool
    ) -> None:
        known = {name: one for name, one in self.weights_of(parts).items() if name in weights}
        for name, weight in each_whole(known):
            weight.copy_(weights[name])


def _needing_gradient(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.requires_grad_() if torch.is_grad_enabled() else output

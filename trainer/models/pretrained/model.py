"""A pretrained vision-language model behind the model protocol. Its vision side stays frozen."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.matmul import use_fastest_matmul
from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.pretrained.chat import ChatTokenizer
from paracap.trainer.models.pretrained.collator import Answers, ChatCollator, Prompts
from paracap.trainer.models.pretrained.language_model import LanguageModel
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.models.pretrained.states import OwnRowState, SharedRowState
from paracap.trainer.models.protocols import Bans, DecodingState, Model
from paracap.trainer.models.recomputation import recompute

PART = "language_model"  # The only one: the weights that train. The base model holds all others.


@dataclass(frozen=True)
class PretrainedSpec:
    base: Checkpoint
    tokenizer: ChatTokenizer
    settings: PretrainedSettings
    origin: dict[str, Any]  # The name and licence of the public model that `base` comes from.

    kind: ClassVar[str] = "pretrained"
    innate_abilities: ClassVar[tuple[str, ...]] = ("caption", "paraphrase")

    @cached_property
    def collator(self) -> ChatCollator:
        picture_id = self.base.load_config().image_token_id
        return ChatCollator(self.tokenizer, self.settings, picture_id, self.base.family.shares_rows)

    def build(self) -> "PretrainedModel":
        return PretrainedModel(self)

    def trained_parts(self, reads_pictures: bool) -> tuple[str, ...]:
        return (PART,)

    def transferred_parts(self, transfer: str) -> tuple[str, ...]:
        return (PART,) if transfer == "both" else ()

    @cached_property
    def base_record(self) -> dict[str, Any]:
        """What finds the base model again, and shows that it is still the same."""
        base = self.base
        return {"name": base.name, "revision": base.revision, "weights": base.weights_hash()}

    def architecture(self) -> dict[str, Any]:
        return {"base": self.base_record, "origin": self.origin, **self.settings.model_dump()}

    def describe(self) -> str:
        return f"{self.origin['name']} ({self.base.family.title})"

    def with_adapters(self, network: Any) -> Any:
        """Add LoRA adapters to the language model's layers in place, and return peft's wrapper."""
        import peft

        layers = f"model.{self.base.family.language_module}.layers."
        linear = (n for n, module in network.named_modules() if isinstance(module, nn.Linear))
        kinds = sorted({name.rpartition(".")[2] for name in linear if name.startswith(layers)})
        # A bare name such as q_proj would match in the vision tower too.
        targets = rf"{re.escape(layers)}.*\.({'|'.join(kinds)})"
        rank, alpha = self.settings.lora_rank, self.settings.lora_alpha
        config = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets)
        return peft.get_peft_model(network, config)


class PretrainedModel(Model):
    spec: PretrainedSpec
    most_decoded_inputs = 4096  # Each takes a place in the cache of every layer.

    def __init__(self, spec: PretrainedSpec) -> None:
        super().__init__()
        self.spec, self.network, family = spec, spec.base.load_network(), spec.base.family
        for name in family.vision_modules:  # The shards hold their output.
            delattr(self.network.model, name)
        use_fastest_matmul(self.network)
        self.network.requires_grad_(True)
        if spec.settings.train == "lora":
            spec.with_adapters(self.network)
        elif spec.settings.train == "layers":
            self.network.get_input_embeddings().requires_grad_(False)
            self.network.get_output_embeddings().requires_grad_(False)
        self._trained = [weight for weight in self.parameters() if weight.requires_grad]
        self._language = LanguageModel(self.network, family)

    def encode(self, sources: Prompts) -> Prompts:
        """Return the prompts as they are, since they are read together with their answers."""
        return sources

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
        state = SharedRowState if self.spec.collator.shares_rows else OwnRowState
        return state(self._language, prompts, encoded.vectors)

    def parts(self) -> dict[str, list[nn.Parameter]]:
        return {PART: self._trained}

    @contextmanager
    def decoding_without_dropout(self) -> Iterator[None]:
        was_training = self.training
        self.train(False)
        try:
            yield
        finally:
            self.train(was_training)

    def enable_recomputation(self) -> None:
        recompute(getattr(self.network.model, self.spec.base.family.language_module).layers)

    def compile_parts(self) -> None:
        raise UserError("A pretrained model cannot be compiled. Switch compiling off.")

    @torch.no_grad()
    def inherit(
        self, weights: Mapping[str, Tensor], parts: Collection[str], same_features: bool
    ) -> None:
        for name, weight in self.weights_of(parts).items():
            if name in weights:
                weight.copy_(weights[name])

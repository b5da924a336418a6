"""Calling transformers' model with stored vectors in place of pictures, and with our own masks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from paracap.data_shards.extractors.vision_language.families import Family
from paracap.trainer.models.pretrained.collator import Rows


class LanguageModel:
    """Always calls the model's outer forward pass, in which some families change their logits."""

    def __init__(self, network: Any, family: Family) -> None:
        self.network, self.family = network, family
        self.config = network.config.get_text_config()
        # It has the type in which the model computes, even if frozen matrices have a narrower one.
        self.norm_weight = getattr(network.model, family.language_module).norm.weight

    def logits(
        self,
        tokens: Tensor,
        positions: Tensor,
        mask: Any,
        wanted: Tensor | int,
        vectors: Sequence[Tensor] = (),
        cache: Any = None,
    ) -> Tensor:
        """Return the fp32 logits at the `wanted` places, as [places, vocabulary].

        `tokens` is [rows, length], and `positions` [3, rows, length]. `wanted` is a boolean mask
        of the tokens, or a number of last places in each row. `vectors` has each row's picture.
        """
        output = self.network(
            input_ids=tokens,
            position_ids=positions if self.family.sizing == "grid" else positions[0],
            attention_mask=mask,
            mm_encoder_outputs={"image": self._as_vision_output(vectors)} if vectors else None,
            logits_to_keep=wanted,
            cache=cache,
            use_cache=cache is not None,
        )
        return output.logits.flatten(0, -2).float()

    def _as_vision_output(self, vectors: Sequence[Tensor]) -> Any:
        from transformers.modeling_outputs import BaseModelOutputWithPooling

        # They are stored in fp16, which a CPU's bf16 autocast refuses.
        dtype = self.norm_weight.dtype
        by_picture = (one.to(dtype).split(self.config.hidden_size, 1) for one in vectors)
        first, *deeper = zip(*by_picture, strict=True)
        stacked: Any = torch.stack(first) if self.family.stacks_pictures else first
        output = BaseModelOutputWithPooling(pooler_output=stacked)
        output.deepstack_features = deeper
        return output

    def mask_of(self, rows: Rows) -> Any:
        """Let each token see its row's prompt and the earlier tokens of its own answer."""
        if not self.family.shares_rows:
            return rows.branches >= 0
        keys, queries = rows.branches[:, None, :], rows.branches[:, :, None]
        visible = ((keys == 0) | (keys == queries)).tril()
        if self.family.pictures_see_ahead:
            in_picture = rows.tokens == self.network.config.image_token_id
            visible |= in_picture[:, None, :] & in_picture[:, :, None]
        return self.mask(visible, rows.offsets, rows.offsets)

    def mask(self, visible: Tensor, query_offsets: Tensor, key_offsets: Tensor) -> Any:
        """Turn `visible`, [rows, queries, keys], into the mask or masks that the layers take."""
        window = getattr(self.config, "sliding_window", None)
        kinds = getattr(self.config, "layer_types", None)
        if not window or (kinds and "sliding_attention" not in kinds):
            return self._additive(visible)
        near = query_offsets[:, :, None] - key_offsets[:, None, :] < window
        sliding = self._additive(visible & near)
        if not kinds:
            return sliding
        return {"full_attention": self._additive(visible), "sliding_attention": sliding}

    def _additive(self, visible: Tensor) -> Tensor:
        zeros = torch.zeros_like(visible, dtype=self.norm_weight.dtype)
        return zeros.masked_fill_(~visible, -torch.inf)[:, None]

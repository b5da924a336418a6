"""The same model the plain way: nn.Transformer, padded, one encoding a caption, no cache."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from data_shards.tokenizers.base import BOS, EOS, PAD
from trainer.models.embeddings import sinusoids
from trainer.models.layers import Architecture


def padded(sentences: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    rows = [torch.tensor(ids) for ids in sentences]
    return pad_sequence(rows, batch_first=True, padding_value=PAD).to(device)


class PlainModel(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.width = shape.width
        self.projection = nn.Linear(shape.feature_size, shape.width)
        self.source_words = nn.Embedding(shape.vocabulary_size, shape.width)
        self.target_words = nn.Embedding(shape.vocabulary_size, shape.width)
        for table in (self.source_words, self.target_words):
            nn.init.normal_(table.weight, std=shape.width**-0.5)
        with warnings.catch_warnings(action="ignore"):  # That pre-norm has no nested tensors.
            self.transformer = nn.Transformer(
                shape.width,
                shape.heads,
                shape.encoder_layers,
                shape.decoder_layers,
                shape.feed_forward,
                shape.dropout,
                shape.activation,
                batch_first=True,
                norm_first=True,
            )
        self.output = nn.Linear(shape.width, shape.vocabulary_size)
        self.dropout = nn.Dropout(shape.dropout)

    def _embed(self, table: nn.Embedding, tokens: Tensor) -> Tensor:
        positions = sinusoids(torch.arange(tokens.shape[1], device=tokens.device), self.width)
        return self.dropout(table(tokens) * self.width**0.5 + positions)

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor | None]:
        """Features [rows, regions, size] or tokens [rows, length], to memory and its padding."""
        if source.is_floating_point():
            return self.transformer.encoder(self.dropout(self.projection(source))), None
        embedded, padding = self._embed(self.source_words, source), source == PAD
        return self.transformer.encoder(embedded, src_key_padding_mask=padding), padding

    def decode(self, memory: Tensor, padding: Tensor | None, inputs: Tensor) -> Tensor:
        causal = nn.Transformer.generate_square_subsequent_mask(inputs.shape[1], inputs.device)
        embedded = self._embed(self.target_words, inputs)
        return self.transformer.decoder(
            embedded, memory, causal, memory_key_padding_mask=padding, tgt_is_causal=True
        )

    def loss(self, source: Tensor, targets: Sequence[Sequence[int]], smoothing: float) -> Tensor:
        """The mean over tokens. `source` has a row for each target."""
        tokens = padded([[BOS, *ids, EOS] for ids in targets], source.device)
        logits = self.output(self.decode(*self.encode(source), tokens[:, :-1]))
        return nn.functional.cross_entropy(
            logits.flatten(0, 1),
            tokens[:, 1:].flatten(),
            ignore_index=PAD,
            label_smoothing=smoothing,
        )

    @torch.inference_mode()
    def beam_search(self, features: Tensor, width: int, steps: int) -> Tensor:
        """All images and beams in one batch, for a fixed number of steps."""
        images, device = len(features), features.device
        memory, _ = self.encode(features.repeat_interleave(width, 0))
        written = torch.full((images * width, 1), BOS, device=device)
        sums = torch.full((images, width), -torch.inf, device=device)
        sums[:, 0] = 0
        first_rows = width * torch.arange(images, device=device)[:, None]
        for _ in range(steps):
            log_p = self.output(self.decode(memory, None, written)[:, -1]).log_softmax(1)
            sums, chosen = (sums.view(-1, 1) + log_p).view(images, -1).topk(width)
            parents, tokens = chosen // log_p.shape[1] + first_rows, chosen % log_p.shape[1]
            written = torch.cat([written[parents.flatten()], tokens.view(-1, 1)], 1)
        return written[::width, 1:]

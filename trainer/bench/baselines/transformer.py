"""The same model the plain way: nn.Transformer, padded, one encoding a caption, no cache."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from paracap.trainer.models.shared.embeddings import sinusoids
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.text.tokenizer import BOS, EOS, PAD

State = tuple[Tensor, ...]  # Each has a row for each sentence.


def padded(sentences: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    rows = [torch.tensor(ids) for ids in sentences]
    return pad_sequence(rows, batch_first=True, padding_value=PAD).to(device)


class PlainModel(nn.Module):
    """All but the decoder."""

    def __init__(self, spec: JointSpec, decoder_layers: int, hidden_size: int) -> None:
        super().__init__()
        self.width = spec.config.width
        self.projection = nn.Linear(spec.feature_size, spec.config.width)
        self.source_words = nn.Embedding(len(spec.tokenizer), spec.config.width)
        self.target_words = nn.Embedding(len(spec.tokenizer), spec.config.width)
        for table in (self.source_words, self.target_words):
            nn.init.normal_(table.weight, std=spec.config.width**-0.5)
        with warnings.catch_warnings(action="ignore"):  # That pre-norm has no nested tensors.
            self.transformer = nn.Transformer(
                spec.config.width,
                spec.config.heads,
                spec.config.encoder_layers,
                decoder_layers,
                spec.config.feed_forward,
                spec.config.dropout,
                spec.config.activation,
                batch_first=True,
                norm_first=True,
            )
        self.output = nn.Linear(hidden_size, len(spec.tokenizer))
        self.dropout = nn.Dropout(spec.config.dropout)

    def decode(self, memory: Tensor, padding: Tensor | None, inputs: Tensor) -> Tensor:
        """[rows, length] to [rows, length, hidden size]."""
        raise NotImplementedError

    def start(self, memory: Tensor) -> State:
        raise NotImplementedError

    def advance(self, state: State, written: Tensor) -> tuple[Tensor, State]:
        """The hidden vectors for the next word, [rows, hidden size]."""
        raise NotImplementedError

    def _embed(self, table: nn.Embedding, tokens: Tensor) -> Tensor:
        positions = sinusoids(torch.arange(tokens.shape[1], device=tokens.device), self.width)
        return self.dropout(table(tokens) * self.width**0.5 + positions)

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor | None]:
        """Features [rows, regions, size] or tokens [rows, length], to memory and its padding."""
        if source.is_floating_point():
            return self.transformer.encoder(self.dropout(self.projection(source))), None
        embedded, padding = self._embed(self.source_words, source), source == PAD
        return self.transformer.encoder(embedded, src_key_padding_mask=padding), padding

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

    def policy_loss(
        self, features: Tensor, steps: int, advantages: Callable[[list[list[int]]], Tensor]
    ) -> Tensor:
        """A sample for each row, drawn without gradient and then scored in one pass."""
        memory, _ = self.encode(features)
        written = torch.full((len(memory), 1), BOS, device=memory.device)
        with torch.no_grad():
            state = self.start(memory)
            for _ in range(steps):
                hidden, state = self.advance(state, written)
                written = torch.cat([written, self.output(hidden).softmax(1).multinomial(1)], 1)
        log_p = self.output(self.decode(memory, None, written[:, :-1])).log_softmax(2)
        chosen = log_p.gather(2, written[:, 1:, None]).sum((1, 2))
        return -(chosen * advantages(written[:, 1:].tolist()).to(chosen)).mean()

    @torch.inference_mode()
    def beam_search(self, features: Tensor, width: int, steps: int) -> Tensor:
        """All images and beams in one batch, for a fixed number of steps."""
        images, device = len(features), features.device
        state = self.start(self.encode(features.repeat_interleave(width, 0))[0])
        written = torch.full((images * width, 1), BOS, device=device)
        sums = torch.full((images, width), -torch.inf, device=device)
        sums[:, 0] = 0
        first_rows = width * torch.arange(images, device=device)[:, None]
        for _ in range(steps):
            hidden, state = self.advance(state, written)
            log_p = self.output(hidden).log_softmax(1)
            sums, chosen = (sums.view(-1, 1) + log_p).view(images, -1).topk(width)
            parents, tokens = chosen // log_p.shape[1] + first_rows, chosen % log_p.shape[1]
            written = torch.cat([written[parents.flatten()], tokens.view(-1, 1)], 1)
            state = tuple(part[parents.flatten()] for part in state)
        return written[::width, 1:]


class PlainTransformer(PlainModel):
    def __init__(self, spec: JointSpec) -> None:
        super().__init__(spec, spec.config.decoder_layers, spec.config.width)

    def decode(self, memory: Tensor, padding: Tensor | None, inputs: Tensor) -> Tensor:
        causal = nn.Transformer.generate_square_subsequent_mask(inputs.shape[1], inputs.device)
        embedded = self._embed(self.target_words, inputs)
        return self.transformer.decoder(
            embedded, memory, causal, memory_key_padding_mask=padding, tgt_is_causal=True
        )

    def start(self, memory: Tensor) -> State:
        return (memory,)

    def advance(self, state: State, written: Tensor) -> tuple[Tensor, State]:
        return self.decode(state[0], None, written)[:, -1], state

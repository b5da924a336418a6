"""Slow and obvious versions, built on torch's own nn.Transformer, to hold the fast path to."""

from itertools import permutations

import torch

from paracap.trainer.bench.baselines.transformer import PlainTransformer
from paracap.trainer.models.shared.packing import Layout, Sentences, Vectors
from paracap.trainer.text.tokenizer import BOS, EOS


def plain_weights(model):
    """A JointModel's weights under PlainTransformer's names. Gradients flow back to the first."""
    ours = dict(model.named_parameters(remove_duplicate=False))
    weights = {
        "source_words.weight": ours["text_embedding.tokens.weight"],
        "target_words.weight": ours["decoder.embedding.tokens.weight"],
    }
    for kind in ("weight", "bias"):
        weights[f"projection.{kind}"] = ours[f"image_embedding.projection.{kind}"]
        weights[f"output.{kind}"] = ours[f"decoder.softmax.{kind}"]
        for stack in ("encoder", "decoder"):
            weights[f"transformer.{stack}.norm.{kind}"] = ours[f"{stack}.norm.{kind}"]
            for number in range(len(getattr(model, stack).blocks)):
                block = {
                    name.removeprefix(f"{stack}.blocks.{number}.").removesuffix(f".{kind}"): value
                    for name, value in ours.items()
                }
                layer = {
                    "self_attn.in_proj_": block["attention.qkv"],
                    "self_attn.out_proj.": block["attention.out"],
                    "linear1.": block["feed_forward.up"],
                    "linear2.": block["feed_forward.down"],
                    "norm1.": block["attention_norm"],
                    "norm2.": block["feed_forward_norm"],
                }
                if stack == "decoder":
                    inputs = [block["cross_attention.query"], block["cross_attention.key_value"]]
                    layer["multihead_attn.in_proj_"] = torch.cat(inputs)
                    layer["multihead_attn.out_proj."] = block["cross_attention.out"]
                    layer["norm2."] = block["cross_attention_norm"]
                    layer["norm3."] = block["feed_forward_norm"]
                for name, value in layer.items():
                    weights[f"transformer.{stack}.layers.{number}.{name}{kind}"] = value
    return weights


def plain_copy(model):
    plain = PlainTransformer(model.spec)
    plain.load_state_dict(plain_weights(model))
    return plain


class _OnePair(PlainTransformer):
    def forward(self, source, ids):
        inputs = torch.tensor([[BOS, *ids]])
        return self.output(self.decode(*self.encode(source[None]), inputs))[0].log_softmax(1)


def encode_one(model, source):
    """[items, width] for one source, alone in its batch."""
    if source.is_floating_point():
        return model.encode(Vectors(source, Layout.of([len(source)]))).values
    return model.encode(Sentences.of([source.tolist()])).values


def recurrent_steps(decoder, kind, regions, ids):
    """The LSTM decoders word by word. Yields each step's log-probabilities and attention."""
    w, size = decoder.cell, decoder.cell.size

    def attend(hidden):
        keys = [w.key_weight @ region + w.key_bias for region in regions]
        scores = [w.score_weight[0] @ torch.tanh(key + w.query_weight @ hidden) for key in keys]
        weights = torch.stack(scores).softmax(0)
        return weights @ regions, weights

    def lstm(inputs, state, input_weights, state_weights, bias):
        """torch's own cell."""
        weights = {
            "weight_ih": input_weights,
            "weight_hh": state_weights,
            "bias_ih": bias,
            "bias_hh": bias * 0,
        }
        cell = torch.nn.LSTMCell(sum(map(len, inputs)), size)
        return torch.func.functional_call(cell, weights, (torch.cat(inputs), state))

    hidden = cell = torch.zeros(size)
    first = (hidden, cell)
    for token in [BOS, *ids]:
        word = decoder.embedding.weight[token]
        if kind == "att2in":
            context, weights = attend(hidden)
            enter, keep, show, *halves = (
                w.word_weight @ word + w.word_bias + w.hidden_weight @ hidden
            ).split(size)
            candidates = torch.stack(halves) + (w.context_weight @ context).view(2, size)
            cell = keep.sigmoid() * cell + enter.sigmoid() * candidates.max(0).values
            hidden = show.sigmoid() * cell.tanh()
        else:
            reads = torch.cat([w.first_weight[:, :size], w.mean_weight, w.word_weight], 1)
            first = lstm(
                [hidden, regions.mean(0), word], first, reads, w.first_weight[:, size:], w.word_bias
            )
            context, weights = attend(first[0])
            own = (w.second_weight[:, :-size], w.second_weight[:, -size:], w.second_bias)
            hidden, cell = lstm([context, first[0]], (hidden, cell), *own)
        yield (decoder.softmax.weight @ hidden + decoder.softmax.bias).log_softmax(0), weights


def pair_scorer(model):
    """A function from one source and one sentence to log-probabilities [len(ids) + 1, words]."""
    kind = model.spec.config.decoder
    if kind in ("att2in", "updown"):
        return lambda source, ids: torch.stack(
            [
                log_p
                for log_p, _ in recurrent_steps(model.decoder, kind, encode_one(model, source), ids)
            ]
        )
    plain, weights = _OnePair(model.spec), plain_weights(model)
    return lambda *pair: torch.func.functional_call(plain, weights, pair, strict=True)


def pairs_of(task, sample, tokenizer):
    sentences = [tokenizer.encode(text) for text in sample.captions]
    if task == "reconstruction":
        return [(torch.tensor([*ids, EOS]), ids) for ids in sentences]
    if task == "caption":
        return [(torch.tensor(sample.regions.features).float(), ids) for ids in sentences]
    return [(torch.tensor([*first, EOS]), second) for first, second in permutations(sentences, 2)]


def literal_loss(model, task, samples, tokenizer, smoothing, average):
    """Eq. 16 or 17, or the mean over tokens: pair by pair and word by word."""
    score = pair_scorer(model)
    by_sample, tokens = [], 0
    for sample in samples:
        by_pair = []
        for source, ids in pairs_of(task, sample, tokenizer):
            steps = zip(score(source, ids), [*ids, EOS], strict=True)
            by_pair.append(
                -sum((1 - smoothing) * p[word] + smoothing * p.mean() for p, word in steps)
            )
            tokens += len(ids) + 1
        if by_pair:
            by_sample.append(by_pair)
    if average == "token":
        return sum(sum(by_pair) for by_pair in by_sample) / max(tokens, 1)
    return sum(sum(by_pair) / len(by_pair) for by_pair in by_sample) / max(len(by_sample), 1)

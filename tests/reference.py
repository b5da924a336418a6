"""Slow and obvious versions, built on torch's own nn.Transformer, to hold the fast path to."""

from itertools import permutations

import torch

from data_shards.tokenizers.base import BOS, EOS
from trainer.studies.baseline import PlainModel


def plain_weights(model):
    """The weights of a JointModel under PlainModel's names. Gradients flow back to the first."""
    ours = dict(model.named_parameters())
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
    plain = PlainModel(model.shape)
    plain.load_state_dict(plain_weights(model))
    return plain


class _OnePair(PlainModel):
    def forward(self, source, ids):
        inputs = torch.tensor([[BOS, *ids]])
        return self.output(self.decode(*self.encode(source[None]), inputs))[0].log_softmax(1)


def pair_scorer(model):
    """A function from one source and one sentence to log-probabilities [len(ids) + 1, words]."""
    plain, weights = _OnePair(model.shape), plain_weights(model)
    return lambda *pair: torch.func.functional_call(plain, weights, pair, strict=True)


def pairs_of(task, sample, tokenizer):
    sentences = [tokenizer.encode(text) for text in sample.captions]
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

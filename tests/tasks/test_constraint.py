"""The two losses against literal loops over the equations of Wen et al."""

import math
from collections import Counter
from dataclasses import replace

import pytest
import torch

from paracap.data_shards.common.normalization import Normalizer
from paracap.trainer.tasks.subsets import draw_subsets
from paracap.trainer.tasks.tf_idf import TfIdf
from paracap.trainer.text import train_tokenizer
from paracap.trainer.text.tokenizer import EOS
from tests.reference import encode_one
from tests.support import CONFIG, TOKENIZER, build_task, gradients, random_model, random_samples

SAMPLES = random_samples()
SAMPLES[1] = replace(SAMPLES[1], captions=["w3"])  # Too short for a subset.


def make_task(text_encoder, average="token", **constraint):
    settings = {"average": average, "constraint": constraint}
    return build_task("caption", settings, SAMPLES, text_encoder=text_encoder)


def literal_losses(model, text_encoder, batch, wanted, average):
    head = CONFIG.width // CONFIG.heads
    heads = [slice(start, start + head) for start in range(0, CONFIG.width, head)]
    root = math.sqrt(head if wanted.scale == "head" else CONFIG.width)
    subsets = iter(zip(batch.subsets.items.tolist(), batch.subsets.shares.tolist(), strict=True))
    distance = order = start = 0
    for sample in SAMPLES:
        image = encode_one(model, torch.tensor(sample.regions.features).float())
        share = 1 / len(sample.captions) if average == "source" else 1

        def eq_1(word, channels, image=image):
            return torch.stack(
                [word[channels] @ region[channels] / root for region in image]
            ).softmax(0)

        for caption in sample.captions:
            words = caption.split()
            text = encode_one(
                text_encoder, torch.tensor([*TOKENIZER.encode(caption), EOS])
            ).detach()
            for word, vector in zip(words, text[:-1], strict=True):
                having = sum(any(word in c.split() for c in other.captions) for other in SAMPLES)
                tf_idf = words.count(word) / len(words) * math.log(len(SAMPLES) / having)
                eq_2 = torch.cat(
                    [eq_1(vector, channels) @ image[:, channels] for channels in heads]
                )
                distance += share * tf_idf * (1 - vector @ eq_2 / (vector.norm() * eq_2.norm()))
            for _ in range(wanted.subsets):
                omega = [item - start for item, part in zip(*next(subsets), strict=True) if part]
                for channels in heads if len(words) > 1 else []:
                    eq_7 = eq_1(text[:-1][omega].mean(0), channels)
                    for j in range(len(image)):
                        excess = (
                            wanted.margin - max(eq_1(text[i], channels)[j] for i in omega) + eq_7[j]
                        )
                        order += (
                            share
                            * (max if wanted.penalty == "hinge" else min)(0, excess)
                            / len(heads)
                        )
            start += len(words) + 1
    return {"distance": distance, "partial_order": order}


@pytest.mark.parametrize(
    ("average", "constraint"),
    [
        ("token", {}),
        ("source", {"scale": "width", "margin": 0.05, "subsets": 2}),
        ("source", {"penalty": "printed", "margin": -0.01, "largest_subset": 9}),
    ],
)
def test_both_losses_and_their_gradients_equal_the_equations(average, constraint):
    model, text_encoder = random_model(), random_model(dropout=0.5, seed=1)
    task = make_task(text_encoder.train(), average, **constraint)
    batch = task.prepare(SAMPLES, 0)
    fast = task.losses(model, batch)
    wanted = task.settings.constraint
    for term, slow in literal_losses(model, text_encoder, batch, wanted, average).items():
        assert abs(slow.item()) > 0.01
        torch.testing.assert_close(fast[term], slow, atol=1e-5, rtol=1e-4)
        torch.testing.assert_close(
            gradients(fast[term], model), gradients(slow, model), atol=2e-5, rtol=1e-3
        )
        assert batch.counts[term] == batch.counts["caption"]


@pytest.mark.parametrize(
    ("term", "parts"),
    [
        ("caption", {"image_embedding", "encoder", "decoder"}),
        ("distance", {"image_embedding", "encoder"}),
        ("partial_order", {"image_embedding", "encoder"}),
    ],
)
def test_gradients_reach_the_parts_that_the_paper_says(term, parts):
    model, text_encoder = random_model(), random_model(seed=1)
    task = make_task(text_encoder)
    task.losses(model, task.prepare(SAMPLES, 0))[term].backward()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is not None) == (name.split(".")[0] in parts), name
    assert all(parameter.grad is None for parameter in text_encoder.parameters())


def test_shares_of_a_batch_add_up_to_it_even_an_empty_one():
    model, task = random_model(), make_task(random_model(seed=1))
    whole, *shares = (
        task.losses(model, task.prepare(part, 7))
        for part in (SAMPLES, SAMPLES[:1], [], SAMPLES[1:])
    )
    torch.testing.assert_close(whole, {term: sum(part[term] for part in shares) for term in whole})
    assert task.losses(model, task.prepare(SAMPLES, 8))["partial_order"] != whole["partial_order"]


def test_each_loss_is_switched_by_itself():
    task = make_task(None, alpha=0.5, distance=False, partial_order_from_epoch=2)
    assert task.factors(1.99) == {"caption": 1, "distance": 0, "partial_order": 0}
    assert task.factors(2) == {"caption": 1, "distance": 0, "partial_order": 0.5}
    task.settings = task.settings.model_copy(update={"from_epoch": 3})
    assert task.factors(2) == {"caption": 0, "distance": 0, "partial_order": 0}


def test_subsets_are_uniform_and_hold_distinct_real_words():
    drawn = draw_subsets([3, 7], [11, 12], torch.ones(10), 3000, 4)
    sets = [
        items[shares > 0].tolist() for items, shares in zip(drawn.items, drawn.shares, strict=True)
    ]
    assert {frozenset(members) for members in sets[:3000]} == {frozenset([0, 1])}
    assert all(len(set(members)) == len(members) for members in sets)
    assert Counter(map(len, sets[3000:])) == pytest.approx({2: 1000, 3: 1000, 4: 1000}, rel=0.1)
    words = Counter(item for members in sets[3000:] for item in members)
    assert words == pytest.approx(dict.fromkeys(range(3, 9), 1500), rel=0.1)


@pytest.mark.parametrize("kind", ["word", "unigram", "bpe"])
def test_pieces_share_their_words_weight(kind):
    captions = [["a dog, a zebra"], ["a dog"], ["a cat"], ["a 猫"]]
    tokenizer = train_tokenizer(kind, ["a dog"] * 3, Normalizer(), 1, 300)
    text = "a zebra, 猫 dog dog"
    encoded, by_word = tokenizer.encode_words(text), Counter()
    weights = TfIdf(captions, tokenizer).weights(text, None)
    for owner, weight in zip(encoded.owners, weights, strict=True):
        by_word[owner] += weight
        assert weight == weights[encoded.owners.index(owner)]
    assert encoded.ids == tokenizer.encode(text)
    assert (len(encoded.ids) > 6) == (kind != "word")
    rare, dog = math.log(4) / 6, 2 * math.log(2) / 6
    assert list(by_word.values()) == pytest.approx([0, rare, rare, rare, dog, dog])

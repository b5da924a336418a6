from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from paracap.trainer.bench.baselines.transformer import padded
from paracap.trainer.models.kernels import softmax
from paracap.trainer.models.shared import layers
from tests.reference import literal_loss, pairs_of, plain_copy
from tests.support import (
    DECODERS,
    TOKENIZER,
    build_task,
    gradients,
    random_model,
    random_samples,
)

EVERY_TASK = pytest.mark.parametrize("name", ["caption", "paraphrase", "reconstruction"])


def make_task(name, max_tokens=None, **settings):
    return build_task(name, settings, max_tokens=max_tokens)


def mean_loss(model, task, samples):
    batch = task.prepare(samples, 0)
    return task.losses(model, batch)[task.name] / batch.counts[task.name]


@EVERY_TASK
@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("average", ["token", "source"])
@pytest.mark.parametrize(("smoothing", "activation"), [(0.0, "relu"), (0.1, "gelu")])
@pytest.mark.usefixtures("either_library")
def test_loss_and_gradients_equal_a_loop_over_the_pairs(
    name, decoder, average, smoothing, activation, monkeypatch
):
    monkeypatch.setitem(softmax._PIECE_ELEMENTS, "cpu", 200)
    model, samples = (
        random_model(activation=activation, decoder=decoder).train(),
        random_samples(),
    )
    fast = mean_loss(model, make_task(name, average=average, label_smoothing=smoothing), samples)
    slow = literal_loss(model, name, samples, TOKENIZER, smoothing, average)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(gradients(fast, model), gradients(slow, model), atol=2e-5, rtol=1e-4)


@EVERY_TASK
def test_the_fused_attention_of_gpus_gives_the_loss_and_gradients_of_the_plain_one(
    name, monkeypatch
):
    model, task, samples = random_model().train(), make_task(name), random_samples()
    fused = Mock(wraps=torch.nn.functional.scaled_dot_product_attention)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", fused)
    plain = mean_loss(model, task, samples)
    assert not fused.called
    monkeypatch.setattr(layers, "is_eager_on_cpu", lambda query: False)
    fast = mean_loss(model, task, samples)
    assert fused.call_count == 6  # One in each encoder block, and two in each decoder block.
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(gradients(fast, model), gradients(plain, model))


@EVERY_TASK
def test_a_task_trains_exactly_the_parts_that_it_names(name):
    model, task = random_model(), make_task(name)
    mean_loss(model, task, random_samples()).backward()
    for key, parameter in model.named_parameters():
        assert (parameter.grad is not None) == (key.split(".")[0] in task.parts), key


@EVERY_TASK
def test_an_empty_share_weighs_nothing_but_runs_every_part(name):
    model, task = random_model(), make_task(name)
    batch = task.prepare([], 0)
    task.losses(model, batch)[name].backward()
    assert batch.counts == {name: 0}
    for part in task.parts:
        assert all(not p.grad.any() for p in model.get_submodule(part).parameters())


def test_all_ordered_pairs_come_from_one_encoding_a_sentence():
    batch = make_task("paraphrase", average="source").prepare(random_samples((5, 1, 2)), 0)
    assert batch.source.layout.rows == 5 + 2
    assert batch.targets.inputs.layout.rows == 5 * 4 + 2 * 1
    assert batch.counts == {"paraphrase": 2}


def test_a_large_set_gives_a_bounded_subset_that_depends_only_on_the_seed():
    sentences = [f"w{n // 81} w{n // 9 % 9} w{n % 9}" for n in range(300)]
    small, other = random_samples((2, 2))
    large, task = replace(other, captions=sentences), make_task("paraphrase")
    alone, beside, later = (
        task.prepare(samples, seed)
        for samples, seed in [([large], 1), ([large, small], 1), ([large], 2)]
    )
    assert len(alone.targets.lengths) == 16 * 15
    assert len({tuple(row) for row in alone.source.tokens.view(16, 4).tolist()}) == 16
    assert torch.equal(alone.source.tokens, beside.source.tokens[: 16 * 4])
    assert not torch.equal(alone.source.tokens, later.source.tokens)


def test_sentences_are_cut_at_max_tokens():
    sample = replace(random_samples()[0], captions=["w1 w2 w3 w4", "w1"])
    assert make_task("caption", max_tokens=2).prepare([sample], 0).tokens == 3 + 2


def test_the_benchmarks_baseline_computes_the_same_loss():
    model, samples = random_model(), random_samples()
    pairs = [pair for sample in samples for pair in pairs_of("paraphrase", sample, TOKENIZER)]
    sources = padded([source.tolist() for source, _ in pairs], torch.device("cpu"))
    theirs = plain_copy(model).loss(sources, [ids for _, ids in pairs], 0.1)
    torch.testing.assert_close(mean_loss(model, make_task("paraphrase"), samples), theirs)

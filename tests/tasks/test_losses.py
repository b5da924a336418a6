from dataclasses import replace

import pytest
import torch

from paracap.trainer.bench.baselines.transformer import padded
from paracap.trainer.models.kernels import softmax
from paracap.trainer.recipes.schema import LikelihoodSettings
from paracap.trainer.tasks import build_task
from tests.reference import literal_loss, pairs_of, plain_copy
from tests.support import (
    DECODERS,
    SHAPE,
    TOKENIZER,
    gradients,
    material,
    random_model,
    random_samples,
)

EVERY_TASK = pytest.mark.parametrize("name", ["caption", "paraphrase", "reconstruction"])


def make_task(name, max_tokens=None, **settings):
    return build_task(name, LikelihoodSettings(**settings), material(max_tokens=max_tokens))


def mean_loss(model, task, samples):
    batch = task.prepare(samples, 0)
    return task.losses(model, batch, model)[task.name] / batch.counts[task.name]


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
        random_model(replace(SHAPE, activation=activation, decoder=decoder)).train(),
        random_samples(),
    )
    fast = mean_loss(model, make_task(name, average=average, label_smoothing=smoothing), samples)
    slow = literal_loss(model, name, samples, TOKENIZER, smoothing, average)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(gradients(fast, model), gradients(slow, model), atol=2e-5, rtol=1e-4)


@EVERY_TASK
def test_the_attention_used_with_dropout_is_the_same_function(name):
    shape = replace(SHAPE, dropout=2**-16)  # On, but with this seed it drops nothing.
    model, task, samples = random_model(shape), make_task(name), random_samples((3, 2))
    expected = mean_loss(model, task, samples)
    torch.testing.assert_close(mean_loss(model.train(), task, samples), expected, atol=1e-3, rtol=0)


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
    task.losses(model, batch, model)[name].backward()
    assert batch.counts == {name: 0}
    for part in task.parts:
        assert all(not p.grad.any() for p in model.get_submodule(part).parameters())


def test_all_ordered_pairs_come_from_one_encoding_a_sentence():
    batch = make_task("paraphrase", average="source").prepare(random_samples((5, 1, 2)), 0)
    assert batch.source.layout.rows == 5 + 2
    assert batch.targets.inputs.layout.rows == 5 * 4 + 2 * 1
    assert batch.counts == {"paraphrase": 2}


def test_sentences_are_cut_at_max_tokens():
    sample = replace(random_samples()[0], captions=["w1 w2 w3 w4", "w1"])
    assert make_task("caption", max_tokens=2).prepare([sample], 0).tokens == 3 + 2


def test_the_benchmarks_baseline_computes_the_same_loss():
    model, samples = random_model(), random_samples()
    pairs = [pair for sample in samples for pair in pairs_of("paraphrase", sample, TOKENIZER)]
    sources = padded([source.tolist() for source, _ in pairs], torch.device("cpu"))
    theirs = plain_copy(model).loss(sources, [ids for _, ids in pairs], 0.1)
    torch.testing.assert_close(mean_loss(model, make_task("paraphrase"), samples), theirs)

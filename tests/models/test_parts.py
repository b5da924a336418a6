import math

import pytest
import torch

from paracap.trainer.models.kernels.dropout import Dropout
from paracap.trainer.models.shared.embeddings import sinusoids
from paracap.trainer.models.shared.packing import Layout
from tests.support import random_model


@pytest.mark.parametrize("rate", [0.003, 0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = Dropout(rate)(torch.ones(1001, 999))
    assert (dropped == 0).float().mean() == pytest.approx(rate, abs=1.5e-3)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)


def test_dropout_follows_the_seed_and_rests_in_evaluation():
    dropout, ones = Dropout(0.5), torch.ones(100)
    torch.manual_seed(1)
    first, second = dropout(ones), dropout(ones)
    torch.manual_seed(1)
    assert torch.equal(dropout(ones), first)
    assert not torch.equal(first, second)
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize("with_relu", [False, True])
def test_dropouts_gradient_is_that_of_a_product_with_its_mask(with_relu):
    dropout, x, weights = Dropout(0.3), torch.randn(50, 7, requires_grad=True), torch.randn(50, 7)
    torch.manual_seed(2)
    slow = (x.relu() if with_relu else x) * dropout(torch.ones(50, 7))
    torch.manual_seed(2)
    fast = dropout.after_relu(x.clone()) if with_relu else dropout(x)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, weights) for y in (fast, slow)))


def test_positions_are_vaswanis():
    table = sinusoids(torch.tensor([0, 700]), 6)
    expected = [f(700 / 10_000 ** (i / 6)) for i in (0, 2, 4) for f in (math.sin, math.cos)]
    assert table[1].tolist() == pytest.approx(expected, abs=1e-4)


def test_packing_undoes_padding():
    layout, items = Layout.of([2, 4, 1]), torch.arange(7.0)
    assert layout.pad(items)[layout.real].tolist() == items.tolist()
    assert layout.pack(layout.pad(items)).tolist() == items.tolist()


def test_no_weight_is_tied():
    model = random_model()
    tables = [model.text_embedding.tokens, model.decoder.embedding.tokens, model.decoder.softmax]
    assert len({table.weight.data_ptr() for table in tables}) == 3

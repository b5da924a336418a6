import pytest
import torch
from torch import nn

from paracap.data_shards.common import matmul
from paracap.data_shards.common.matmul import freeze, linear

pytestmark = pytest.mark.usefixtures("onednn")


@pytest.mark.parametrize("with_bias", [True, False])
@pytest.mark.parametrize("order", ["rows", "columns", "gaps"])
@pytest.mark.parametrize("rows", [(1,), (9,), (3, 5)])
def test_a_product_and_its_gradients_equal_torchs(rows, order, with_bias):
    def factor(*shape):
        if order == "columns":
            return torch.randn(*shape[::-1]).permute(*reversed(range(len(shape))))
        return torch.randn(*shape) if order == "rows" else torch.randn(*shape, 2)[..., 0]

    given = [part.requires_grad_() for part in (factor(*rows, 7), factor(4, 7), factor(4))]
    given = given if with_bias else given[:2]
    fast, slow, weights = linear(*given), nn.functional.linear(*given), factor(*rows, 4)
    assert fast.grad_fn.name() == "_LinearBackward"
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(*(torch.autograd.grad(y, given, weights) for y in (fast, slow)))


def test_mixed_precision_stays_with_torch():
    with torch.autocast("cpu"):
        assert linear(torch.ones(9, 7), torch.ones(4, 7)).dtype == torch.bfloat16


def test_a_frozen_network_computes_the_same_with_the_same_weights(monkeypatch):
    network = nn.Sequential(nn.Linear(7, 4), nn.Dropout(), nn.Linear(4, 3, bias=False))
    x, names, calls = torch.randn(2, 9, 7), list(network.state_dict()), []
    expected, product = network.eval()(x), matmul._product
    monkeypatch.setattr(matmul, "_product", lambda *args: calls.append(1) or product(*args))
    freeze(network.train(), torch.device("cpu"))
    torch.testing.assert_close(network(x), expected)
    assert (len(calls), list(network.state_dict())) == (2, names)

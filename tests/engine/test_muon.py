import copy

import torch

from paracap.trainer.engine.fragments import Fragment
from paracap.trainer.engine.muon import ITERATIONS, hidden_matrices
from paracap.trainer.engine.optimizers import build_optimizer
from paracap.trainer.recipes.schema import OptimizerSettings
from tests.support import random_model


def test_hidden_matrices_move_as_under_torchs_muon_and_the_rest_as_under_adamw():
    ours = random_model()
    theirs, first = copy.deepcopy(ours), copy.deepcopy(ours.state_dict())
    hidden = set(hidden_matrices(ours))
    matrices = {name: one for name, one in ours.named_parameters() if one in hidden}
    tables = {name for name, one in first.items() if one.ndim > 1} - matrices.keys()
    assert tables == {
        "text_embedding.tokens.weight",
        "decoder.embedding.tokens.weight",
        "decoder.softmax.weight",
    }
    settings = OptimizerSettings(name="muon", learning_rate=0.01, weight_decay=0.5)
    muon = build_optimizer(ours.parameters(), settings, matrices.values())
    muon.bind(matrices, [Fragment(n, 0, w.numel(), w, 0) for n, w in matrices.items()], None)
    rest = [one for name, one in theirs.named_parameters() if name not in matrices]
    optimizers = [
        muon,
        torch.optim.Muon(
            hidden_matrices(theirs), 0.01, 0.5, ns_steps=ITERATIONS, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW(
            [{"params": [w], "weight_decay": 0.5 * (w.ndim > 1)} for w in rest], 0.01
        ),
    ]
    for _ in range(3):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for name, expected in theirs.state_dict().items():
        miss = (ours.state_dict()[name] - expected).norm() / (expected - first[name]).norm()
        assert miss < (0.03 if name in matrices else 1e-4), name  # torch iterates in bf16.


def test_it_gives_way_to_adamw_only_on_few_pictures():
    muon = OptimizerSettings(name="muon", learning_rate=0.5, min_images=10)
    assert muon.for_images(10) == muon
    assert (muon.for_images(9).name, muon.for_images(9).learning_rate) == ("adamw", 0.1)

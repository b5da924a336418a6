"""Checks that need torch alone: gradients, searches and extraction."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from paracap.data_shards.common.environment import temporary_environment
from paracap.data_shards.extractors.grid import GridExtractor
from paracap.trainer.bench.checks.cases import (
    ALLOWED,
    CPU,
    TYPES,
    Case,
    noise_picture,
    require_close,
)
from paracap.trainer.bench.rows.extraction import save_backbone
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.decoding.rules import Rules
from paracap.trainer.decoding.sampling import log_probabilities
from paracap.trainer.engine.torch_flags import tensor_cores
from paracap.trainer.inference.generation import search
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.compiler import require_compiler
from paracap.trainer.tasks.losses import compiled_losses, task_losses

_BACKBONE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
_SEARCHES = (Decoding(1, 1, 8), Decoding(3, 1, 8), Decoding(1, 1, 8, 3, sample=True))


@contextmanager
def _never_waiting(wanted: bool) -> Iterator[None]:
    """Make any wait for the GPU an error."""
    if wanted:
        with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype.
            torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if wanted:
            torch.cuda.set_sync_debug_mode("default")


def _gradient(case: Case, device: torch.device, precision: str, compiled: bool) -> Tensor:
    model, task = case.model(device).train(), case.task(device)
    (losses,) = (compiled_losses if compiled else task_losses)(model, [task])
    batch: Any = to_device(task.prepare(case.samples, 0), device)

    def loss() -> Any:
        if not task.generates:
            return sum(losses(batch).values())
        # Two devices draw other samples, so the references stand in for them.
        drafts = [
            [task.tokenizer.encode(text)[:4] for text in one.captions] for one in case.samples
        ]
        advantages = torch.linspace(-1, 1, sum(map(len, drafts))).view(len(drafts), -1)
        scoring: Any = task
        return scoring.policy_loss(
            model, batch.source, model.encode(batch.source), drafts, advantages
        )

    weights = [weight for weight in model.parameters() if weight.requires_grad]
    is_lean = device.type == "cuda" and case.spec.kind == "shared" and not compiled
    # The first pass loads what the task needs, so only a second must never wait.
    for forbids_waits in (False, True) if is_lean else (False,):
        with tensor_cores(device), _never_waiting(forbids_waits):
            with torch.autocast(device.type, TYPES.get(precision), enabled=precision != "fp32"):
                total = loss()
            gradients = torch.autograd.grad(total, weights, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def check_gradient(
    case: Case, device: torch.device, precision: str = "fp32", compiled: bool = False
) -> str:
    if compiled:
        require_compiler(device.type, "Compiling")
    found = _gradient(case, device, precision, compiled)
    return require_close(found, _gradient(case, CPU, "fp32", False), ALLOWED[precision])


@torch.no_grad()
def check_searches(case: Case, device: torch.device) -> str:
    """Near ties may go either way, so the CPU scores the sentences that the device has found."""
    model, reference = case.model(device).eval(), case.model(CPU).eval()
    collator, found, expected = case.spec.collator, [], []
    sources = collator.pictures([sample.regions for sample in case.samples if sample.regions])
    for decoding in _SEARCHES:
        results = search([model], [to_device(sources, device)], decoding)
        state = reference.start(reference.encode(sources), decoding.max_length + 1)
        sentences = [[one.tokens for one in some] for some in results]
        rules = Rules.of(collator.tokenizer, decoding.max_length)
        expected += log_probabilities(state, rules, sentences).flatten().tolist()
        found += [one.log_probability for some in results for one in some]
    return require_close(torch.tensor(found), torch.tensor(expected), 1e-3)


def check_extraction(folder: Path, device: torch.device) -> str:
    def features(place: torch.device) -> Tensor:
        extractor = GridExtractor(str(folder), None, 2, str(place))
        return torch.tensor(extractor.extract([extractor.prepare(noise_picture())])[0].features)

    save_backbone({**_BACKBONE, "num_attention_heads": 2}, folder)
    with temporary_environment({"PARACAP_EXTRACTION": "fp32"}):
        expected = features(CPU)
    return require_close(features(device), expected, ALLOWED["bf16"])

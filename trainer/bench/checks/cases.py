"""The small models and tasks that the checks share, and how results are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from paracap.data_shards.extractors.vision_language.tower import VisionTower
from paracap.data_shards.format.records import Sample
from paracap.trainer.artifacts.model_folder import load_info
from paracap.trainer.bench.random_models import save_idefics3
from paracap.trainer.bench.workloads import made_up_spec, random_data
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.models.protocols import Model, ModelSpec
from paracap.trainer.models.shared.bridge import BridgeSpec
from paracap.trainer.tasks import TASKS
from paracap.trainer.tasks.base import Task, TaskContext

CPU = torch.device("cpu")
TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Relative to the result's norm. In fp32, a GPU multiplies in TF32, which has fp16's digits.
ALLOWED = {"fp32": 0.02, "bf16": 0.1, "fp16": 0.02}
_SIZES = {"width": 32, "heads": 2, "feed_forward": 64, "encoder_layers": 1, "decoder_layers": 1}
_SIZES |= {"lstm_size": 32, "attention_size": 16, "dropout": 0, "lstm_dropout": 0}
_LONGEST = 8


class MismatchError(Exception):
    """The device's result is not the CPU's."""


def require_close(found: Tensor, expected: Tensor, allowed: float) -> str:
    found, expected = (one.detach().cpu().double() for one in (found, expected))
    error = ((found - expected).norm() / expected.norm()).item()
    if not error <= allowed:
        raise MismatchError(f"differs by {error:.1e}, and {allowed:g} is allowed")
    return f"differs by {error:.1e}"


@dataclass(frozen=True)
class Case:
    spec: ModelSpec
    samples: Sequence[Sample]
    task_name: str
    settings: dict[str, Any]

    def model(self, device: torch.device, seed: int = 0) -> Model:
        torch.default_generator.manual_seed(seed)
        return self.spec.build().to(device)

    def task(self, device: torch.device) -> Task:
        kind, texts = TASKS.load(self.task_name), [sample.captions for sample in self.samples]
        encoder = lambda: self.model(device, seed=1).eval()  # noqa: E731
        context = TaskContext(self.spec, None, _LONGEST, lambda: texts, encoder)
        return kind(kind.settings_class(**self.settings), context)


def shared_case(task: str, decoder: str = "transformer") -> Case:
    spec = made_up_spec(60, 16, decoder=decoder, **_SIZES)
    samples = random_data(spec, 4, regions=5)[0]
    if task == "bridge":
        spec = replace(spec, bridge=BridgeSpec(4, 100.0, 0, True))
        samples = [replace(sample, size=(0, 0)) for sample in samples]
    if task == "constraint":
        return Case(spec, samples, "caption", {"constraint": {}})
    return Case(spec, samples, task, {})


def pretrained_case(sizes: dict[str, Any], photos: int, folder: Path, device: torch.device) -> Case:
    """The photos are one picture's vectors with different captions."""
    samples = random_data(made_up_spec(1000, 1), photos)[0]
    sentences = [PretrainedSettings().prompt, *(text for one in samples for text in one.captions)]
    spec: Any = load_info(save_idefics3(sizes, sentences, folder)).spec
    tower = VisionTower(spec.base, None, False, str(device))
    (regions,) = tower.extract([tower.prepare(noise_picture())])
    return Case(spec, [replace(one, regions=regions) for one in samples], "caption", {})


def noise_picture() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))

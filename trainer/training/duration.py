"""How long the training of a pretrained model will take, from its operations and the device."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from PIL import Image

from paracap.data_shards.common.matmul import linear
from paracap.data_shards.extractors.vision_language.picture_size import set_picture_size
from paracap.data_shards.extractors.vision_language.tower import process_picture
from paracap.data_shards.format.records import CaptionSet, Identity
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.precision import Precision
from paracap.trainer.engine.torch_flags import tensor_cores
from paracap.trainer.models.pretrained.model import PretrainedSpec
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.mixture import Mixture
from paracap.trainer.training.warm_start import picture_settings, pretrained_spec

log = logging.getLogger(__name__)

# The share of the speed of large matrix products that each kind of work reaches. These were
# measured with SmolVLM-256M on a CPU.
_EXTRACTION, _TRAINING, _DECODING = 0.6, 0.65, 0.6
_SAMPLED = 200  # Pictures whose captions are measured.
_PROMPT_TOKENS = 16  # Beside the picture's.
_USUAL_PHOTO = (640, 480)


@dataclass(frozen=True)
class Amounts:
    to_extract: int
    train: int
    val: int
    captions: Sequence[Sequence[str]]  # Of some training pictures.

    @classmethod
    def of(cls, captions: Iterable[CaptionSet], datasets: Sequence[Dataset]) -> "Amounts":
        images = [image for own in captions for image in own.images]
        new = [image.captions for image in images if image.split == "train"]
        train, val = (Split.joined(d.split(name) for d in datasets) for name in ("train", "val"))
        sampled = [*new[:_SAMPLED], *(sample.captions for sample in train.texts(_SAMPLED))]
        new_val = sum(image.split == "val" for image in images)
        return cls(len(images), len(new) + len(train), new_val + len(val), sampled)


def announce_duration(
    recipe: Recipe,
    first: ModelInfo,
    captions: Iterable[CaptionSet],
    shards: Mixture | None,
    precision: Precision,
    group: ProcessGroup,
) -> None:
    """Log an estimate of the whole run's time, before any picture is extracted."""
    assert recipe.pretrained
    amounts = Amounts.of(captions, shards.datasets if shards else [])
    extractor = shards.extractor if shards else first.extractor | picture_settings(recipe)
    spec = pretrained_spec(recipe.pretrained, first)
    extraction, training, decoding = count_operations(spec, extractor, recipe, amounts)
    types = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
    full, mixed = (group.size * _speed(group.device, types[n]) for n in ("fp32", precision.name))
    parts = {
        f"for the features of {amounts.to_extract:,} pictures": extraction / full / _EXTRACTION,
        "to train": training / mixed / _TRAINING,
        "to validate": decoding / full / _DECODING,
    }
    listed = ", ".join(f"{_spelt(seconds)} {what}" for what, seconds in parts.items() if seconds)
    log.info(f"This should take about {_spelt(sum(parts.values()))}: {listed}.")


def count_operations(
    spec: PretrainedSpec, extractor: Identity, recipe: Recipe, amounts: Amounts
) -> tuple[float, float, float]:
    """Estimate the floating-point operations of extraction, of training and of validation."""
    base, config, processor = spec.base, spec.base.load_config(), spec.base.load_processor()
    set_picture_size(processor, base, extractor["resolution"], extractor["tiles"])
    picture = process_picture(processor, Image.new("RGB", _USUAL_PHOTO))
    prompt = len(picture.layout["tokens"]) + _PROMPT_TOKENS
    patch = 3 * config.vision_config.patch_size**2
    patch *= getattr(config.vision_config, "temporal_patch_size", 1)
    sizes = {name: math.prod(shape) for name, shape in base.shapes().items()}
    vision = sum(size for name, size in sizes.items() if base.is_vision_weight(name))
    layers = sum(
        size for n, size in sizes.items() if ".layers." in n and not base.is_vision_weight(n)
    )
    head = len(spec.tokenizer) * config.get_text_config().hidden_size

    kept = [texts[: recipe.data.captions_per_image] for texts in amounts.captions]
    lengths = [len(spec.tokenizer.encode(text)) + 1 for texts in kept for text in texts]
    length, count = sum(lengths) / max(len(lengths), 1), len(lengths) / max(len(kept), 1)

    def forward(sentences: float) -> float:
        return 2 * (prompt * layers + sentences * length * (layers + head))

    backward = 1 if spec.settings.train == "lora" else 2  # Frozen weights get no gradient.
    training, decoding = 0.0, amounts.val * forward(1.5 * recipe.decoding.beam)
    for stage in recipe.stages:
        # Text tasks are left out: their corpus has not been read yet.
        tasks = zip(stage.tasks.classes(), stage.tasks.chosen().values(), strict=True)
        for task, settings in (pair for pair in tasks if pair[0].reads_pictures):
            epoch = math.ceil(amounts.train / settings.batch)
            steps = epoch * max(stage.epochs, math.ceil(stage.min_steps / epoch))
            steps = min(steps, stage.max_steps or steps)
            one = forward(getattr(settings, "samples", count))
            training += steps / epoch * amounts.train * one * (1 + backward + 2 * task.generates)
            validations = 1 + math.ceil(steps / (stage.validation.every_steps or epoch))
            scored = min(amounts.val, stage.validation.images or amounts.val)
            one = forward(1.5 * stage.validation.beam) + (0 if task.generates else forward(count))
            decoding += validations * scored * one
    patches = picture.inputs["pixel_values"].numel() / patch
    return 2 * vision * patches * amounts.to_extract, training, decoding


@torch.no_grad()
def _speed(device: torch.device, dtype: torch.dtype) -> float:
    """Measure the operations a second of a large matrix product."""
    side = 4096 if device.type == "cuda" else 1024
    square, seconds = torch.ones(side, side, device=device, dtype=dtype), []
    with tensor_cores(device):
        for _ in range(5):
            start = time.perf_counter()
            linear(square, square)[0, 0].item()  # Reading a value waits for a GPU.
            seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)


def _spelt(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:.1f} hours"
    minutes = max(round(seconds / 60), 1)
    return f"{minutes} minute{'s' * (minutes > 1)}"

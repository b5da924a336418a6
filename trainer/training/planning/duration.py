"""How long the training of a pretrained model will take, from its operations and the device."""

import logging
import math

import torch

from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.precision import Precision
from paracap.trainer.engine.speed import matmul_speed
from paracap.trainer.tasks import TASKS
from paracap.trainer.training.planning.memory import Job

log = logging.getLogger(__name__)

# The share of the speed of large matrix products that each kind of work reaches. These were
# measured with SmolVLM-256M on a CPU.
_EXTRACTION, _TRAINING, _DECODING = 0.6, 0.65, 0.6


def announce_duration(job: Job, new: int, precision: Precision, group: ProcessGroup) -> None:
    """Log an estimate of the whole run's time, before its `new` pictures are extracted."""
    extraction, training, decoding = count_operations(job, new)
    full, mixed = (
        group.size * matmul_speed(group.device, t) for t in (torch.float32, precision.dtype)
    )
    parts = {
        f"for the features of {new:,} pictures": extraction / full / _EXTRACTION,
        "to train": training / mixed / _TRAINING,
        "to validate": decoding / full / _DECODING,
    }
    listed = ", ".join(f"{_spelt(seconds)} {what}" for what, seconds in parts.items() if seconds)
    log.info(f"This should take about {_spelt(sum(parts.values()))}: {listed}.")


def count_operations(job: Job, new: int) -> tuple[float, float, float]:
    """Estimate the floating-point operations of extraction, of training and of validation."""
    recipe, size, amounts = job.recipe, job.size, job.amounts
    assert recipe.pretrained
    layers, head = size.layer_weights, size.vocabulary * size.target.width
    count = amounts.sentences(recipe.data.captions_per_image)
    picture = 2 * size.vision_weights * size.patches
    seeing = picture if size.tower else 0

    def forward(sentences: float) -> float:
        prompt = size.picture_tokens + size.prompt_tokens
        return 2 * (prompt * layers + sentences * amounts.length * (layers + head))

    backward = 1 if recipe.pretrained.train == "lora" else 2  # Frozen weights get no gradient.
    training, decoding = 0.0, amounts.val * (seeing + forward(1.5 * recipe.decoding.beam))
    for stage in job.stages:
        for name, settings in job.tasks_of(stage).items():
            if not (task := TASKS.load(name)).reads_pictures:
                continue  # Its corpus has not been read yet.
            epoch = math.ceil(amounts.train / settings.batch)
            one = forward(getattr(settings, "samples", count)) * (1 + backward + 2 * task.generates)
            one += seeing * (3 if recipe.pretrained.vision == "tower" else 1)
            training += (steps := stage.steps(epoch)) / epoch * amounts.train * one
            validations = 1 + math.ceil(steps / (stage.validation.every_steps or epoch))
            one = seeing + forward(1.5 * stage.validation.beam)
            one += 0 if task.generates else seeing + forward(count)
            decoding += validations * min(amounts.val, stage.validation.images or math.inf) * one
    return (picture - seeing) * new, training, decoding


def _spelt(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:.1f} hours"
    minutes = max(round(seconds / 60), 1)
    return f"{minutes} minute{'s' * (minutes > 1)}"

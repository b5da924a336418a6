"""The memory that a rank needs in a stage, from the model's size and DeepSpeed's config."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from paracap.trainer.engine.config import DeepSpeedSettings
from paracap.trainer.models.sizes import ModelSize, most_cached_tokens, most_decoded_rows
from paracap.trainer.models.stepping import STRETCH
from paracap.trainer.recipes.schema import Recipe, Stage
from paracap.trainer.tasks import TASKS
from paracap.trainer.training.planning.amounts import Amounts

_FP32 = 4
_AUTOCAST_BYTES = 3  # Of an activation, since norms keep theirs in fp32.
_LOGIT_COPIES = 3  # The logits, their softmax and their gradient.
# DeepSpeed's own defaults, in elements.
_ZERO_DEFAULTS = {
    "reduce_bucket_size": 5e8,
    "sub_group_size": 1e9,
    "stage3_max_live_parameters": 1e9,
    "stage3_max_reuse_distance": 1e9,
}
STATE = ("weights", "gradients", "optimizer")  # These parts are exact, and the others estimates.


@dataclass(frozen=True)
class Job:
    """What is to be trained, apart from how."""

    recipe: Recipe
    size: ModelSize
    amounts: Amounts
    has_text: bool
    ranks: int
    device_memory: float
    on_gpu: bool

    def tasks_of(self, stage: Stage) -> dict[str, Any]:
        """Return the settings of the tasks that will run, by name."""
        return {
            name: settings
            for name, settings in stage.tasks.chosen().items()
            if self.has_text or not getattr(settings, "only_with_text", False)
        }

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage in self.recipe.stages if self.tasks_of(stage)]


@dataclass(frozen=True)
class Memory:
    parts: dict[str, int]  # In bytes.
    offloaded: Sequence[str]  # The parts that lie on the host.
    trained: int  # Parameters.
    passes: int

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    @property
    def on_host(self) -> int:
        return sum(self.parts[name] for name in self.offloaded)


def stage_memory(job: Job, stage: Stage, settings: DeepSpeedSettings, recompute: bool) -> Memory:
    size, ranks, tasks = job.size, job.ranks, job.tasks_of(stage)
    kinds = {task.reads_pictures or task.reads_vectors for task in map(TASKS.load, tasks)}
    trained = size.trained_by_pictures if True in kinds else size.trained_by_text
    trained = size.trained_by_both if len(kinds) > 1 else trained
    zero, precision = settings.zero_stage, settings.precision
    written = _ZERO_DEFAULTS | settings.written.get("zero_optimization", {})
    width = precision.weight_type.itemsize
    frozen_width = min(width, precision.frozen_type(job.recipe.running.frozen_weights).itemsize)
    weights = width * size.weights - (width - frozen_width) * size.frozen_matrices
    has_masters = width < _FP32 or zero > 0  # In fp32, beside Adam's two moments.
    passes = settings.micro_batches(max(task.batch for task in tasks.values()), ranks)
    value = _AUTOCAST_BYTES if precision.autocast else width
    training = sum(
        _largest_pass_bytes(
            job, name, math.ceil(task.batch / (ranks * passes)), task, value, recompute
        )
        for name, task in tasks.items()
    )
    # Validation computes in fp32, and so widens one narrow matrix at a time. ZeRO 3's buffers have
    # room for that.
    widened = size.largest_weight * bool(size.frozen_matrices and frozen_width < width and zero < 3)
    offloads_optimizer, offloads_weights = (
        (written.get(f"offload_{key}") or {}).get("device") == "cpu"
        for key in ("optimizer", "param")
    )
    copies = bool(stage.text_encoder) + any(getattr(t, "kl_weight", 0) for t in tasks.values())
    parts = {
        "weights": weights // (ranks if zero == 3 else 1),
        "gradients": width * trained // (ranks if zero >= 2 else 1),
        "optimizer": (12 if has_masters else 8) * trained // (ranks if zero else 1),
        "activations": max(training, _decoding_bytes(job, stage, widened)),
        "buffers": _buffer_bytes(job, trained, zero, written, precision.autocast),
        "copies": _FP32 * size.weights * copies // (ranks if zero == 3 else 1),
    }
    offloaded = ["weights"] * offloads_weights + ["gradients", "optimizer"] * offloads_optimizer
    return Memory({name: round(one) for name, one in parts.items()}, offloaded, trained, passes)


def _largest_pass_bytes(job: Job, name: str, samples: int, *others: Any) -> float:
    """Estimate the pass in which the largest sample takes the place of a usual one."""
    usual = _pass_bytes(job, name, samples, *others)
    if not job.amounts.largest:
        return usual
    largest = replace(job, amounts=replace(job.amounts, captions=[job.amounts.largest]))
    return usual + max(
        _pass_bytes(largest, name, 1, *others) - _pass_bytes(job, name, 1, *others), 0
    )


def _pass_bytes(job: Job, name: str, samples: int, task: Any, value: int, recompute: bool) -> float:
    """Estimate what a pass over some samples keeps. `value` is the bytes of an activation."""
    size, length, kind = job.size, job.amounts.length, TASKS.load(name)
    sentences = job.amounts.sentences(job.recipe.data.captions_per_image)
    sources: float
    read: float
    if kind.reads_pictures:
        sources, read = min(samples, job.amounts.train), size.picture_tokens
        taught = bool(getattr(task, "reference_weight", 0))
        targets = sources * (getattr(task, "samples", sentences) + taught)
    elif kind.reads_vectors:
        sources, read, targets = samples, job.recipe.bridge.tokens, samples * sentences
    else:
        members = min(max(sentences, 1 + kind.needs_pairs), getattr(task, "largest_set", math.inf))
        sources, read = samples * members, length
        targets = sources * (members - 1 if kind.needs_pairs else 1)
    prompts = (sources if size.shares_sources else targets) * (read + size.prompt_tokens)
    values = size.source.kept_values(prompts, recompute)
    values += size.target.kept_values(targets * length, recompute)
    if size.tower and kind.reads_pictures:
        # Even a frozen tower holds one block's values for a moment.
        values += size.tower.kept_values(sources * size.patches, recompute or not size.tower.count)
    return value * values + _FP32 * _LOGIT_COPIES * targets * length * size.vocabulary


def _decoding_bytes(job: Job, stage: Stage, widened: int) -> float:
    """Estimate the cache and the passing values of a batch of validation captions, in fp32."""
    size, beam = job.size, max(job.recipe.decoding.beam, stage.validation.beam)
    rows = most_decoded_rows(job.on_gpu, job.device_memory, size.caches_prompts)
    pictures = min(math.ceil(job.amounts.val / job.ranks), rows / beam)
    if size.caches_prompts:
        most = most_cached_tokens(size.cached, job.device_memory)
        pictures = min(pictures, most / size.picture_tokens)
    prompt = size.picture_tokens + size.prompt_tokens
    slots = max(2 * job.amounts.length, STRETCH * job.on_gpu)
    cached = prompt * (1 if size.shares_sources else beam) + beam * slots
    pictures = math.ceil(pictures)
    logits = pictures * _LOGIT_COPIES * beam * size.vocabulary
    # A layer's values are gone by the time that the output layer is widened.
    passing = max(pictures * prompt * size.source.kept, logits + widened)
    return _FP32 * (pictures * cached * size.cached + passing)


def _buffer_bytes(
    job: Job, trained: int, zero: int, written: dict[str, Any], autocast: bool
) -> float:
    """Estimate ZeRO's buckets, the weights that it has gathered, and autocast's copies."""
    size, own = job.size, trained / job.ranks
    largest = min(size.largest_weight, trained)
    if zero < 3:
        # An update joins the rank's gradients in a copy, and clipping takes one weight's in fp64.
        elements = min(written["reduce_bucket_size"], trained) + own + 2 * largest if zero else 0
        return _FP32 * elements + 2 * trained * autocast
    # Prefetching runs ahead at every module, until it meets the limit on live parameters.
    held = max(written["stage3_max_reuse_distance"], written["stage3_max_live_parameters"])
    gathered = min(held, size.weights) + 2 * size.largest_weight
    bucket = min(written["reduce_bucket_size"], trained) + 2 * largest
    return _FP32 * (gathered + max(bucket, min(written["sub_group_size"], own)))

"""What the reward and the constraint cost, each beside a baseline or beside its whole step."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from pycocoevalcap.cider.cider import Cider

from paracap.trainer.bench.results import Work
from paracap.trainer.bench.rows.steps import engine_step
from paracap.trainer.bench.workloads import ending_like_coco, random_data
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.models.shared.joint import JointModel
from paracap.trainer.models.shared.layers import Architecture
from paracap.trainer.models.shared.packing import to_device
from paracap.trainer.recipes.schema import CaptionSettings, ConstraintSettings, SelfCriticalSettings
from paracap.trainer.tasks.caption import CaptionTask
from paracap.trainer.tasks.constraint import ConstrainedCaptionTask, encode_targets
from paracap.trainer.tasks.self_critical import SelfCriticalTask

# Recipe wen-small on Flickr8k. The smaller the model, the larger the share of these costs.
TWO_CORES = Architecture(2543, 768, 128, 4, 512, 2, 2, "gelu", 0.1)
GRID_REGIONS = 17
TRAINING_IMAGES = 200  # For each image in a step; they fill the table of frequencies.


@contextmanager
def reward(against: str, shape: Architecture, images: int, group: ProcessGroup) -> Iterator[Work]:
    """From token ids and raw references, beside "pycocoevalcap" on ready words or the "step"."""
    corpus, material = random_data(shape, images * TRAINING_IMAGES, regions=1)
    samples, _ = random_data(shape, images, GRID_REGIONS)
    task, encode = SelfCriticalTask(SelfCriticalSettings(), material), material.tokenizer.encode
    drafts = [[encode(text) for text in other.captions] for other in corpus[-images:]]
    references = [sample.captions for sample in samples]

    def ours() -> object:
        return task.rewards(drafts, references)

    if against == "pycocoevalcap":
        pairs = [
            ([material.tokenizer.decode(ids) + " end"], [text + " end" for text in texts])
            for some, texts in zip(drafts, references, strict=True)
            for ids in some
        ]
        made, true = (dict(enumerate(side)) for side in zip(*pairs, strict=True))
        yield ours, lambda: Cider().compute_score(true, made)
        return
    with engine_step(ending_like_coco(shape), task, samples, group) as step:
        yield ours, step


@contextmanager
def constraint(
    penalty: str, shape: Architecture, images: int, group: ProcessGroup
) -> Iterator[Work]:
    """All that it adds, but for the text encoder's pass, beside a caption step without it."""
    samples, material = random_data(shape, images, GRID_REGIONS)
    settings = CaptionSettings(constraint=ConstraintSettings.model_validate({"penalty": penalty}))
    task, plain_task = ConstrainedCaptionTask(settings, material), CaptionTask(settings, material)
    model, batch = JointModel(shape).to(group.device), plain_task.prepare(samples, 0)
    words = encode_targets(
        task.text_encoder.to(group.device), to_device(batch.targets, group.device)
    )
    memory = model.encode(to_device(batch.source, group.device))
    memory = replace(memory, values=memory.values.detach().requires_grad_())

    def ours() -> None:
        extended = to_device(task.add_constraint(batch, samples, 0), group.device)
        torch.stack([*task.constraint_losses(words, memory, extended).values()]).sum().backward()

    with engine_step(model, plain_task, samples, group) as step:
        yield ours, step

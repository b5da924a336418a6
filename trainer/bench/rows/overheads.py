"""What the reward and the constraint cost, each beside a baseline or beside its whole step."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from pycocoevalcap.cider.cider import Cider

from paracap.trainer.bench.results import Work
from paracap.trainer.bench.rows.steps import engine_step
from paracap.trainer.bench.workloads import ending_like_coco, made_up_spec, random_data
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.tasks.caption import CaptionSettings, CaptionTask
from paracap.trainer.tasks.constraint import Constraint, ConstraintSettings
from paracap.trainer.tasks.self_critical import SelfCriticalSettings, SelfCriticalTask

# Recipe wen-small on Flickr8k. The smaller the model, the larger the share of these costs.
TWO_CORES = made_up_spec(2543, 768, width=128, feed_forward=512)
GRID_REGIONS = 17
TRAINING_IMAGES = 200  # For each image in a step; they fill the table of frequencies.


@contextmanager
def reward(against: str, spec: JointSpec, images: int, group: ProcessGroup) -> Iterator[Work]:
    """From token ids and raw references, beside "pycocoevalcap" on ready words or the "step"."""
    corpus, context = random_data(spec, images * TRAINING_IMAGES, regions=1)
    samples, _ = random_data(spec, images, GRID_REGIONS)
    task, encode = SelfCriticalTask(SelfCriticalSettings(), context), spec.tokenizer.encode
    drafts = [[encode(text) for text in other.captions] for other in corpus[-images:]]
    references = [sample.captions for sample in samples]

    def ours() -> object:
        return task.rewards(drafts, references)

    if against == "pycocoevalcap":
        pairs = [
            ([spec.tokenizer.decode(ids) + " end"], [text + " end" for text in texts])
            for some, texts in zip(drafts, references, strict=True)
            for ids in some
        ]
        made, true = (dict(enumerate(side)) for side in zip(*pairs, strict=True))
        yield ours, lambda: Cider().compute_score(true, made)
        return
    with engine_step(ending_like_coco(spec), task, samples, group) as step:
        yield ours, step


@contextmanager
def constraint(penalty: str, spec: JointSpec, images: int, group: ProcessGroup) -> Iterator[Work]:
    """All that it adds, but for the text encoder's pass, beside a caption step without it."""
    samples, context = random_data(spec, images, GRID_REGIONS)
    added = Constraint(ConstraintSettings.model_validate({"penalty": penalty}), context)
    plain_task, model = CaptionTask(CaptionSettings(), context), spec.build().to(group.device)
    batch = plain_task.prepare(samples, 0)
    added.text_encoder.to(group.device)
    words = added.encode_words(to_device(added.extend(batch, samples, 0), group.device).targets)
    memory = model.encode(to_device(batch.source, group.device))
    memory = replace(memory, values=memory.values.detach().requires_grad_())

    def ours() -> None:
        extended = to_device(added.extend(batch, samples, 0), group.device)
        torch.stack([*added.losses(words, memory, extended).values()]).sum().backward()

    with engine_step(model, plain_task, samples, group) as step:
        yield ours, step

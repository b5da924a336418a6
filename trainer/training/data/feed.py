"""This rank's batches for a step. The only state is the step's number."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.load.dataset import Split
from paracap.data_shards.load.decoding import Augmentation, decode_pictures
from paracap.data_shards.load.order import rank_positions, share, step_positions, steps_per_epoch
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.models.batches import pinned
from paracap.trainer.tasks.base import Batch, Task

Passes = list[list[Batch]]  # For each pass of gradient accumulation, a batch of each task.


@dataclass(frozen=True)
class Stream:
    task: Task
    split: Split
    val: Split
    batch: int
    seed: int
    # Each data set's part of `val`, if there are several.
    val_by_data: Mapping[str, Split] = field(default_factory=dict)
    augmentation: Augmentation = field(default_factory=Augmentation)

    @cached_property
    def can_score(self) -> bool:
        """Whether its validation gives the task's scores. The bridge's need pictures."""
        return not (self.task.reads_vectors and next(self.val.texts(1)).is_text)

    @property
    def epoch_steps(self) -> int:
        return steps_per_epoch(len(self.split), self.batch)

    def batches(self, step: int, rank: int, ranks: int, passes: int) -> list[Batch]:
        epoch, positions = step_positions(step, len(self.split), self.batch)
        ours = rank_positions(positions, rank, ranks)
        samples = self.split.shuffled(self.seed, epoch, ours, self.task.reads_features)
        seed = derive_seed(self.seed, step)
        samples = decode_pictures(samples, self.augmentation, seed)
        return [self.task.prepare(share(samples, part, passes), seed) for part in range(passes)]

    def suspect(self, step: int) -> str:
        """Name the picture with the largest feature in a step, since that may have overflowed."""
        epoch, positions = step_positions(step, len(self.split), self.batch)
        samples = self.split.shuffled(self.seed, epoch, positions, self.task.reads_pictures)
        sizes = {
            one.file or one.id: float(abs(one.regions.features).max())
            for one in samples
            if one.regions and one.regions.features.size
        }
        if not sizes:
            return ""
        name = max(sizes, key=sizes.__getitem__)
        return f" Its largest feature is {sizes[name]:,.6g}, in picture {name}."


class Feed:
    def __init__(self, streams: Sequence[Stream], passes: int, group: ProcessGroup) -> None:
        self._streams, self._passes, self._group = streams, passes, group
        self._reader = ThreadPoolExecutor(1, initializer=group.adopt_thread)
        self._ahead: dict[int, Future[Passes]] = {}

    def _load(self, step: int) -> Passes:
        place = (self._group.rank, self._group.size, self._passes)
        by_task = [stream.batches(step, *place) for stream in self._streams]
        return pinned([list(batches) for batches in zip(*by_task, strict=True)], self._group.device)

    def get(self, step: int) -> Passes:
        # On a CPU every core computes, and a reading thread would only hold one of them up.
        if self._group.device.type == "cpu" and not any(s.split.is_remote for s in self._streams):
            return self._load(step)
        current = self._ahead.get(step) or self._reader.submit(self._load, step)
        self._ahead = {step + 1: self._reader.submit(self._load, step + 1)}
        return current.result()

    def close(self) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)

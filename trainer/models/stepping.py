"""How a decoding suits its device.

A CPU is bound by arithmetic, so it drops finished rows after every step. A GPU is bound by launches
and waits. There, all steps of a stretch have the same shapes, and the host seldom reads a result.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

STRETCH = 32  # Buffers grow by so many steps, since sentences are often far below their limit.
_STEPS_BETWEEN_READS = 4
SHRINKING_DEVICES = {"cpu"}


def has_fixed_shapes(device: torch.device) -> bool:
    return device.type not in SHRINKING_DEVICES


def reads_after(steps: int, device: torch.device) -> bool:
    """Say whether the host asks, after so many steps, which sentences have ended."""
    return not has_fixed_shapes(device) or steps % _STEPS_BETWEEN_READS == 0


class Ancestry:
    """Which slots of its source's cache each row may read.

    Keys and values stay in the slots where they were written. When beams change places, only this
    mask moves. With fixed shapes it has spare slots, which no row reads yet.
    """

    def __init__(self, visible: Tensor, steps: int) -> None:
        self.visible = visible  # [sources, rows of a source, slots]
        self.used, self.length, self._steps = visible.shape[2], 0, steps
        self._first_free = torch.full((), self.used, device=visible.device)

    @property
    def steps_left(self) -> int:
        return self._steps - self.length

    def extend(self) -> Tensor:
        """Give each row of a source a slot for its next token, and return those slots."""
        (sources, each, slots), device = self.visible.shape, self.visible.device
        ahead = min(STRETCH - self.length % STRETCH, self.steps_left)
        wanted = self.used + each * (max(ahead, 1) if has_fixed_shapes(device) else 1)
        if wanted > slots:
            self.visible = pad(self.visible, (0, wanted - slots))
        taken = self._first_free + torch.arange(each, device=device)
        own = torch.eye(each, dtype=torch.bool, device=device).expand(sources, -1, -1)
        self.visible.index_copy_(2, taken, own)
        self._first_free = self._first_free + each
        self.used, self.length = self.used + each, self.length + 1
        return taken

    def select(self, rows: Tensor, sources: int) -> None:
        self.visible = self.visible.flatten(0, 1)[rows].unflatten(0, (sources, -1))

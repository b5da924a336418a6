"""Things that befall a training at a chosen step."""

import gc
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

import torch

from paracap.trainer.distributed.signals import StopRequest
from paracap.trainer.tasks.caption import CaptionTask
from paracap.trainer.training import loop


class StopAfter(StopRequest):
    def __init__(self, steps):
        super().__init__()
        self._steps, self._asked = steps, count()

    @property
    def made(self):
        return next(self._asked) == self._steps


def _spoil_gradient(loss):
    spoilt = loss * 1
    spoilt.register_hook(lambda gradient: gradient * torch.nan)
    return spoilt


POISONS = {
    "nan": lambda loss: loss * torch.nan,
    "infinite loss alone": lambda loss: loss + torch.inf,
    "gradient alone": _spoil_gradient,
    "none": lambda loss: loss,
}


@contextmanager
def poisoned(kinds):
    """The caption loss of the first passes, each in its way."""
    healthy, remaining = CaptionTask.losses, iter(kinds)

    def losses(self, *arguments, **options):
        sums = healthy(self, *arguments, **options)
        kind = next(remaining, "none") if torch.is_grad_enabled() else "none"
        return {term: POISONS[kind](value) for term, value in sums.items()}

    with patch.object(CaptionTask, "losses", losses):
        yield


@contextmanager
def collecting_unevenly(rank):
    """Before previews, the garbage collector has run on the first rank, and on no other."""
    draw = loop.draw_previews

    def collect_and_draw(*arguments):
        if rank == 0:
            gc.collect()
        draw(*arguments)

    gc.disable()
    with patch.object(loop, "draw_previews", collect_and_draw):
        yield
    gc.enable()

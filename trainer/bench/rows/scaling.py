"""Two ranks of one thread beside one, each with the same batch."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from paracap.data_shards.common.errors import UserError
from paracap.trainer.bench.ranks import running_ranks
from paracap.trainer.bench.results import Measured
from paracap.trainer.bench.rows.steps import engine_step, usual_task
from paracap.trainer.bench.workloads import random_data
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.models.shared.joint import JointSpec

STEPS_A_TURN = 3


def _serve(
    group: ProcessGroup, pipes: Sequence[Connection], name: str, spec: JointSpec, images: int
) -> None:
    samples, context = random_data(spec, images)
    task, model = usual_task(name, context), spec.build()
    parameters = sum(weight.numel() for weight in model.weights_of(task.parts).values())
    with engine_step(model, task, samples, group) as step:
        while steps := pipes[group.rank].recv():
            before = psutil.Process().io_counters().write_chars
            for _ in range(steps):
                step()
            sent = (psutil.Process().io_counters().write_chars - before) // steps
            figures = {"device": group.device.type, "threads": 1, "parameters": parameters}
            if group.device.type == "cpu":  # NCCL's bytes pass no system call.
                figures["bytes_sent_a_step"] = sent
            pipes[group.rank].send(figures)


@contextmanager
def two_ranks(name: str, spec: JointSpec, images: int, group: ProcessGroup) -> Iterator[Measured]:
    """Both sides train on the same number of images, so a ratio of 2 would be perfect."""
    figures: dict[str, Any] = {}

    def start(ranks: int) -> Callable[[], None]:
        ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(ranks)), strict=True)
        stack.enter_context(running_ranks(ranks, log, _serve, theirs, name, spec, images))
        for pipe in theirs:
            pipe.close()

        def turn() -> None:
            try:
                for pipe in ours:
                    pipe.send(STEPS_A_TURN * 2 // ranks)
                answers = [pipe.recv() for pipe in ours]
            except (EOFError, OSError):
                raise UserError(f"A rank has failed:\n{log.read_text()[-2000:]}") from None
            if ranks == 2:
                figures.update(answers[0], steps_a_turn=STEPS_A_TURN)

        return turn

    with ExitStack() as stack:
        log = Path(stack.enter_context(TemporaryDirectory()), "log")
        yield start(2), start(1), figures

"""Timing Paracap and the baseline in turns, so that both meet the same machine."""

import logging
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch

from trainer.studies.caption_files import COCO_IMAGES, caption_growth, caption_reading
from trainer.studies.extraction import SIGLIP_BASE, extraction
from trainer.studies.feature_files import tsv_conversion
from trainer.studies.footprint import Measured
from trainer.studies.loading import loader
from trainer.studies.overheads import TWO_CORES, constraint, reward
from trainer.studies.scaling import two_ranks
from trainer.studies.workloads import BASE, SMALL, Work, beam_search, training_step
from trainer.training.world import World

log = logging.getLogger(__name__)

Case = Callable[[World], AbstractContextManager[Work | Measured]]

CASES: dict[str, Case] = {
    "caption-step-base": partial(training_step, "caption", BASE, 10),
    "caption-step-small": partial(training_step, "caption", SMALL, 13),
    "paraphrase-step": partial(training_step, "paraphrase", SMALL, 3),
    "beam-2": partial(beam_search, 2, BASE, 50),
    "beam-20": partial(beam_search, 20, SMALL, 10),
    "reward": partial(reward, "pycocoevalcap", TWO_CORES, 32),
    "reward-in-step": partial(reward, "step", TWO_CORES, 32),
    "constraint-in-step": partial(constraint, "hinge", TWO_CORES, 32),
    "two-ranks": partial(two_ranks, "caption", SMALL, 13),
    "read-captions": partial(caption_reading, COCO_IMAGES),
    "read-captions-growth": partial(caption_growth, COCO_IMAGES),
    "convert-tsv": partial(tsv_conversion, 500),
    "loader": partial(loader, "caption", BASE, 1000),
    "extraction": partial(extraction, SIGLIP_BASE, 48),
}


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def run_cases(cases: Mapping[str, Case], repeats: int, world: World) -> list[dict[str, Any]]:
    rows = []
    for name, case in cases.items():
        log.info(f"Timing {name}.")
        with case(world) as work:
            sides, figures = work[:2], work[2] if len(work) == 3 else {}
            # The first turn allocates the optimizers' state and the buffers.
            turns = [[_seconds(side, world.device) for side in sides] for _ in range(repeats + 1)]
        ours, baseline = (statistics.median(side) for side in zip(*turns[1:], strict=True))
        ratios = [slow / fast for fast, slow in turns[1:]]
        rows.append(
            {
                "name": name,
                "seconds": ours,
                "baseline_seconds": baseline,
                "ratio": baseline / ours,
                "lowest_ratio": min(ratios),
                "highest_ratio": max(ratios),
                "repeats": repeats,
                "device": world.device.type,
                "threads": torch.get_num_threads(),
                **figures,
            }
        )
    return rows

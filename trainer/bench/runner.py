"""Timing Paracap and the baseline in turns, so that both meet the same machine."""

import gc
import logging
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial

import torch

from paracap.trainer.bench.random_models import LARGE, SMOLVLM_256M
from paracap.trainer.bench.results import Figures, Measured, Work
from paracap.trainer.bench.rows.caption_files import COCO_IMAGES, caption_growth, caption_reading
from paracap.trainer.bench.rows.costs import machinery, matrix_product, step_memory
from paracap.trainer.bench.rows.extraction import SIGLIP_BASE, extraction
from paracap.trainer.bench.rows.feature_files import tsv_conversion
from paracap.trainer.bench.rows.growth import shard_growth
from paracap.trainer.bench.rows.inference import beam_search, cold_start, scoring
from paracap.trainer.bench.rows.large import large_memory
from paracap.trainer.bench.rows.loading import loader, picture_loader
from paracap.trainer.bench.rows.many_photos import output_growth
from paracap.trainer.bench.rows.overheads import TWO_CORES, constraint, reward
from paracap.trainer.bench.rows.packed_files import packed_growth
from paracap.trainer.bench.rows.pretrained import pretrained_epochs, pretrained_step, shared_prefix
from paracap.trainer.bench.rows.scaling import two_ranks
from paracap.trainer.bench.rows.serving import far_limit, serving_memory
from paracap.trainer.bench.rows.steps import training_step
from paracap.trainer.bench.rows.vision_side import vision_side
from paracap.trainer.bench.workloads import ATT2IN, BASE, SMALL, UPDOWN
from paracap.trainer.distributed.process_group import ProcessGroup

log = logging.getLogger(__name__)

# The first turn allocates the optimizers' state and the buffers. It counts only if it takes so many
# seconds that this is lost in it.
LONG_TURN = 60

Case = Callable[[ProcessGroup], AbstractContextManager[Work | Measured | Figures]]

CASES: dict[str, Case] = {
    "caption-step-base": partial(training_step, "caption", BASE, 10),
    "caption-step-zero2": partial(training_step, "caption", BASE, 10, config="zero2"),
    "caption-step-small": partial(training_step, "caption", SMALL, 13),
    "paraphrase-step": partial(training_step, "paraphrase", SMALL, 3),
    "self-critical-step": partial(training_step, "self_critical", BASE, 10),
    "updown-step": partial(training_step, "caption", UPDOWN, 10),
    "att2in-step": partial(training_step, "caption", ATT2IN, 10),
    "step-in-product": partial(matrix_product, "caption", BASE, 10),
    "step-in-bare": partial(machinery, "caption", BASE, 10),
    "step-memory": partial(step_memory, "caption", BASE, 10),
    "beam-2": partial(beam_search, 2, BASE, 50),
    "beam-20": partial(beam_search, 20, SMALL, 10),
    "updown-beam": partial(beam_search, 2, UPDOWN, 50),
    "att2in-beam": partial(beam_search, 2, ATT2IN, 50),
    "scoring": partial(scoring, 5000),
    "cold-start": partial(cold_start, SIGLIP_BASE, 3),
    "serving-memory": partial(serving_memory, SIGLIP_BASE, 99),
    "caption-out-growth": partial(output_growth, 10_000),
    "far-limit": partial(far_limit, 400),
    "reward": partial(reward, "pycocoevalcap", TWO_CORES, 32),
    "reward-in-step": partial(reward, "step", TWO_CORES, 32),
    "constraint-in-step": partial(constraint, "hinge", TWO_CORES, 32),
    "two-ranks": partial(two_ranks, "caption", SMALL, 13),
    "read-captions": partial(caption_reading, COCO_IMAGES),
    "read-captions-growth": partial(caption_growth, COCO_IMAGES),
    "read-parquet-growth": partial(packed_growth, 2000, kind="parquet", turns=3),
    "read-zip-growth": partial(packed_growth, 2000, kind="zip", turns=3),
    "convert-tsv": partial(tsv_conversion, 500),
    "loader": partial(loader, "caption", BASE, 1000),
    "picture-loader": partial(picture_loader, 250),
    "extraction": partial(extraction, SIGLIP_BASE, 48),
    "grow-shards": partial(shard_growth, SIGLIP_BASE, 200),
    "pretrained-step": partial(pretrained_step, SMOLVLM_256M, 8),
    "pretrained-step-one": partial(pretrained_step, SMOLVLM_256M, 8, captions=1),
    "pretrained-epochs": partial(pretrained_epochs, SMOLVLM_256M, 8),
    "pretrained-prefix": partial(shared_prefix, SMOLVLM_256M, 8),
    "pretrained-vision": partial(vision_side, 960),
    "pretrained-memory": partial(large_memory, LARGE, 4),
    "pretrained-memory-lora": partial(large_memory, LARGE, 4, trained="lora"),
}


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _timed(work: Work, repeats: int, device: torch.device) -> Figures:
    def turn() -> list[float]:
        return [_seconds(side, device) for side in work]

    first = turn()
    turns = [first] if sum(first) > LONG_TURN else []
    turns += [turn() for _ in range(repeats - len(turns))]
    ours, baseline = map(statistics.median, zip(*turns, strict=True))
    ratios = [slow / fast for fast, slow in turns]
    return {
        "seconds": ours,
        "baseline_seconds": baseline,
        "ratio": baseline / ours,
        "lowest_ratio": min(ratios),
        "highest_ratio": max(ratios),
        "repeats": repeats,
    }


def run_cases(cases: Mapping[str, Case], repeats: int, group: ProcessGroup) -> list[Figures]:
    rows = []
    machine = {"device": group.device.type, "threads": torch.get_num_threads()}
    for name, case in cases.items():
        gc.collect()  # The row before has left its engine.
        log.info(f"Measuring {name}.")
        with case(group) as work:
            if isinstance(work, dict):
                times, figures = {}, work
            else:
                times = _timed(work[:2], repeats, group.device)
                figures = work[2] if len(work) == 3 else {}
        rows.append({"name": name, **times, **machine, **figures})
    return rows

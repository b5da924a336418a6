"""The memory of the fullest rank under ZeRO 3, from loading to export, beside one plain rank."""

import importlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import torch

from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.common.errors import UserError
from paracap.trainer.bench.footprint import spawned
from paracap.trainer.bench.random_models import save_idefics3
from paracap.trainer.bench.ranks import running_ranks
from paracap.trainer.bench.results import Figures
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.recipes import load_recipe
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.planning.dry_run import dry_run
from paracap.trainer.training.train import train

# Two updates, since the first makes the optimizer's state. Decoding is slow under ZeRO 3.
_SHORT = [
    "stages.caption.max_steps=2",
    "stages.caption.tasks.caption.batch=4",
    "data.captions_per_image=1",
    "decoding.max_length=1",
]
_IMPORTS = (
    "peft",
    "accelerate",
    "paracap.trainer.artifacts.pretrained_folder",
    "transformers.models.idefics3.modeling_idefics3",
    "transformers.models.llama.modeling_llama",
)


def _job(folder: Path, trained: str) -> tuple[Recipe, Inputs]:
    recipe = load_recipe("pretrained", [*_SHORT, f"pretrained.train={trained}"])
    return recipe, Inputs(folder / "photos/captions.json", (), folder / "base", folder / "photos")


def _anonymous_bytes() -> int:
    """Leave out mapped files, which are shared and which the system can drop."""
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _train_and_note_peak(group: ProcessGroup, folder: Path, trained: str, config: str) -> None:
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
    os.chdir(folder)
    for name in _IMPORTS:
        importlib.import_module(name)
    before = peak = _anonymous_bytes()

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, _anonymous_bytes())
            time.sleep(0.02)

    Thread(target=watch, daemon=True).start()
    with TemporaryDirectory(dir=folder) as scratch:
        train(*_job(folder, trained), group.on_main(lambda: Path(scratch, "run")), config, group)
        is_gpu = group.device.type == "cuda"
        peaks = group.gather(lambda: torch.cuda.max_memory_allocated() if is_gpu else peak - before)
    group.on_main(lambda: (folder / "peaks.json").write_text(json.dumps(peaks)))


def _measure(folder: Path, trained: str, config: str, ranks: int) -> Figures:
    log = folder / "ranks.log"
    with running_ranks(ranks, log, _train_and_note_peak, folder, trained, config) as processes:
        while None in (ends := [one.exitcode for one in processes]) and not any(ends):
            time.sleep(0.2)
    if any(ends):
        raise UserError(f"A rank of the benchmark has failed.\n{log.read_text()[-3000:]}")
    (stage,) = dry_run(*_job(folder, trained), config, ranks)["stages"]
    peak, planned = max(json.loads((folder / "peaks.json").read_text())), stage["bytes_per_rank"]
    return {"peak_gb": peak / 1e9, "dry_run_gb": planned["total"] / 1e9}


@contextmanager
def large_memory(
    sizes: Mapping[str, Any], ranks: int, group: ProcessGroup, trained: str = "language_model"
) -> Iterator[Figures]:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_scenes(folder / "photos", {"train": 8, "val": 4})
        rows = json.loads((folder / "photos/captions.json").read_text())["images"]
        sentences = [sentence["raw"] for row in rows for sentence in row["sentences"]]
        spawned(partial(save_idefics3, sizes, sentences, folder / "base"))
        divided = _measure(folder, trained, "zero3", ranks)
        alone = _measure(folder, trained, "zero0", 1)
    yield {"zero3": divided, "one_rank": alone, "share": divided["peak_gb"] / alone["peak_gb"]}

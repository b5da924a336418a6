"""What training the vision side gains on pictures that are unlike any photo."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from paracap.trainer.bench.random_models import TINY, save_idefics3
from paracap.trainer.bench.results import Figures
from paracap.trainer.bench.scratch import scratch_folder
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.recipes import load_recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.train import train

_SIDE = 32
_DIRECTIONS = {"across": (0, 1), "down": (1, 0), "rising": (-1, 1), "falling": (1, 1)}
_SETTINGS = [
    "stages.caption.tasks.caption.batch=16",
    "stages.caption.epochs=5",
    "stages.caption.optimizer.learning_rate=3e-3",
    "stages.caption.validation.monitor=loss",
    "pretrained.train=language_model",
]


def _write_scans(folder: Path, count: int) -> list[str]:
    """Write grey speckle with faint fibres, as in an ultrasound scan, and return the captions."""
    chance, (rows, columns) = np.random.default_rng(0), np.indices((_SIDE, _SIDE))
    table = []
    for number in range(count + count // 8):
        name = chance.choice(list(_DIRECTIONS))
        down, right = _DIRECTIONS[name]
        fibres = np.sin((rows * right - columns * down) * np.pi / 2 + chance.uniform(0, 2 * np.pi))
        grey = 128 + 22 * fibres + chance.normal(0, 30, fibres.shape)
        Image.fromarray(grey.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
        table.append([f"{number}.png", name, "train" if number < count else "val"])
    with (folder / "captions.csv").open("w") as stream:
        csv.writer(stream).writerows([["image", "caption", "split"], *table])
    return list(_DIRECTIONS)


@contextmanager
def vision_side(pictures: int, group: ProcessGroup) -> Iterator[Figures]:
    """Train a tiny model twice. A guess has a loss of ln 4 on one of a caption's two tokens."""
    with scratch_folder():
        Path("scans").mkdir()
        base = save_idefics3(TINY, _write_scans(Path("scans"), pictures), Path("base"))
        inputs, losses = Inputs(Path("scans/captions.csv"), (), base, Path("scans")), {}
        for vision in ("frozen", "tower"):
            recipe = load_recipe("pretrained", [*_SETTINGS, f"pretrained.vision={vision}"])
            report = train(recipe, inputs, Path(vision), None, group)
            losses[vision] = report["validation"]["after"]["loss"]
    yield {"validation_loss": losses, "loss_of_a_guess": float(np.log(len(_DIRECTIONS)) / 2)}

"""The fault drill: a run that is killed again and again must end as an unbroken one does."""

import logging
import os
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import PARTIAL, file_sha256
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.bench.ranks import has_gpus_for, running_ranks
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.recipes import load_recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.scene_shards import scene_shards
from paracap.trainer.training.records.meter import MACHINE_METRICS
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train

log = logging.getLogger(__name__)

RANKS = 2
SCENES = {"train": 68, "val": 5, "test": 1}
# A kill comes up to this many seconds after its cue.
DELAYS = {"start": 2.0, "step": 0.1, "save": 0.004}
MOMENTS = ("step", "save", "step", "save", "step", "start")


@dataclass(frozen=True)
class Kill:
    after_step: int
    moment: str
    delay: float
    rank: int  # The others follow, as a launcher would see to.


def _train(group: ProcessGroup, folder: Path, name: str, config: str, pretrained: bool) -> None:
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
    os.chdir(folder)
    path = Path(__file__).with_name("drill-pretrained.yaml" if pretrained else "drill.yaml")
    recipe = load_recipe(str(path), [f"running.deterministic={group.device.type == 'cuda'}"])
    inputs = Inputs(Path("scenes/shards"))
    if pretrained:  # Each run makes its own shards, so a kill may strike there too.
        pictures = Path("scenes/pictures")
        inputs = Inputs(pictures / "captions.json", (), folder / "base", pictures)
    train(recipe, inputs, Path(name), config, group)


class Drill:
    def __init__(self, folder: Path, config: str, pretrained: bool = False) -> None:
        self._folder, self._config, self._pretrained = folder.resolve(), config, pretrained
        self._log = self._folder / "ranks.log"

    def run(self, kills: int, seed: int) -> dict[str, Any]:
        scenes = Dataset(scene_shards(self._folder / "scenes", SCENES)).split("train")
        if self._pretrained:
            from paracap.trainer.bench.random_models import TINY, save_idefics3

            sentences = [text for sample in scenes.texts() for text in sample.captions]
            save_idefics3(TINY, sentences, self._folder / "base")
        unbroken = RunFolder(self._folder / "unbroken")
        self._attempt(unbroken, None)
        plan = _draw_kills(kills, unbroken.metric_lines()[-1]["step"], seed)
        runs, made = [RunFolder(self._folder / "killed-1")], []
        for kill in plan:
            while not (found := self._attempt(runs[-1], kill)):  # The run ended first.
                runs.append(RunFolder(self._folder / f"killed-{len(runs) + 1}"))
            made.append(found)
            log.info(f"Kill {len(made)}: {', '.join(f'{k} {v}' for k, v in found.items())}")
        self._attempt(runs[-1], None)
        differing = {name for run in runs for name in differences(run, unbroken)}
        return {
            "device": "cuda" if has_gpus_for(RANKS) else "cpu",
            "kills": made,
            "same_weights": "weights" not in differing,
            "same_metrics": "metrics" not in differing,
        }

    def _attempt(self, run: RunFolder, kill: Kill | None) -> dict[str, Any] | None:
        """Run the training until a kill. Return where it struck, or None if the run finished."""
        started = time.time()
        arguments = self._folder, run.path.name, self._config, self._pretrained

        def has_passed() -> bool:
            lines = run.metric_lines(after=kill.after_step) if kill else []
            return any(line["time"] > started for line in lines)

        def is_saving() -> bool:
            with suppress(FileNotFoundError):  # An earlier kill may have left an older one.
                return any(p.stat().st_mtime > started for p in run.checkpoints.glob(f"*{PARTIAL}"))
            return False

        with running_ranks(RANKS, self._log, _train, *arguments) as ranks:
            if kill is None:
                return self._await(lambda: False, ranks) or None
            for cue in {"start": [], "step": [has_passed]}.get(
                kill.moment, [has_passed, is_saving]
            ):
                if not self._await(cue, ranks):
                    return None
            time.sleep(kill.delay)
            if not ranks[kill.rank].is_alive():
                return self._await(lambda: False, ranks) or None
            ranks[kill.rank].kill()
        last = (run.metric_lines() or [{"stage": "none", "step": 0}])[-1]
        place = {"stage": last["stage"], "step": last["step"]}
        return {"rank": kill.rank, "cue": kill.moment, **place, "within_save": is_saving()}

    def _await(self, cue: Callable[[], bool], ranks: Sequence[BaseProcess]) -> Any:
        """Wait for a cue and return True, or return False if the run finishes first."""
        while not cue():
            statuses = [rank.exitcode for rank in ranks]
            if any(statuses):
                ending = "".join(self._log.read_text().splitlines(keepends=True)[-20:])
                raise UserError(f"The drill has failed: a rank ended by itself.\n{ending}")
            if None not in statuses:
                return False
            time.sleep(0.002)
        return True


def _draw_kills(count: int, steps: int, seed: int) -> list[Kill]:
    """Draw a kill in each of `count` equal stretches of the run, so every stage has some."""
    chance, kills = random.Random(seed), []
    for number in range(count):
        moment = MOMENTS[number % len(MOMENTS)]
        step = int((number + chance.random()) / count * (steps - 1))
        kills.append(Kill(step, moment, chance.random() * DELAYS[moment], chance.randrange(RANKS)))
    return kills


def differences(run: RunFolder, other: RunFolder) -> set[str]:
    readers: dict[str, Callable[[RunFolder], object]] = {"weights": _weights, "metrics": _metrics}
    return {name for name, read in readers.items() if read(run) != read(other)}


def _weights(run: RunFolder) -> dict[Path, str]:
    return {
        path.relative_to(run.path): file_sha256(path)
        for path in run.path.rglob("model*.safetensors")
    }


def _metrics(run: RunFolder) -> list[dict[str, Any]]:
    return [
        {key: value for key, value in line.items() if key not in ("time", *MACHINE_METRICS)}
        for line in run.metric_lines()
    ]

"""Many trainings in one launch, since a launch costs more than they do. Run by `deepspeed`."""

import json
import resource
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

from data_shards.errors import UserError
from tests.training.mishaps import StopAfter, poisoned
from trainer.recipes import load_recipe
from trainer.training import previews
from trainer.training.inputs import Inputs
from trainer.training.rendezvous import join_world
from trainer.training.signals import StoppedError
from trainer.training.train import train


def run_case(name, case, world):
    recipe, inputs = load_recipe(case["recipe"], case["settings"]), Inputs(Path(case["data"]))
    with poisoned(case["poison"]) if case["poison"] and world.rank == 1 else nullcontext():
        for steps in case["stops"]:
            with suppress(StoppedError):  # Only the last rank is told.
                stop = StopAfter(steps if world.rank == world.size - 1 else None)
                train(recipe, inputs, Path(name), case["config"], world, stop)


def main():
    previews.DRAWN = 0  # They would take a third of the time.
    cases = json.loads(Path(sys.argv[-1]).read_text())
    with join_world() as world:
        for name, case in cases.items():
            if name == "disk-full" and world.rank == 1:
                resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
            try:
                run_case(name, case, world)
            except UserError as error:
                Path(f"{name}.error{world.rank}").write_text(str(error))


if __name__ == "__main__":
    main()

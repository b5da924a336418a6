"""Many trainings in one launch, since a launch costs more than they do. Run by `deepspeed`."""

import json
import resource
import sys
from pathlib import Path

from data_shards.errors import UserError
from trainer.recipes import load_recipe
from trainer.training.train import train
from trainer.training.world import join_world


def main():
    cases = json.loads(Path(sys.argv[-1]).read_text())
    with join_world() as world:
        for name, case in cases.items():
            recipe = load_recipe(case["recipe"], case["settings"])
            if name == "disk-full" and world.rank == 1:
                resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
            try:
                train(recipe, Path(case["data"]), Path(name), case["config"], world)
            except UserError as error:
                Path(f"{name}.error{world.rank}").write_text(str(error))


if __name__ == "__main__":
    main()

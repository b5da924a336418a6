"""Many trainings in one launch, since a launch costs more than they do. Run by `deepspeed`."""

import json
import resource
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.trainer.distributed.rendezvous import join_process_group
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.recipes import load_recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.records import previews
from paracap.trainer.training.train import train
from tests.training.mishaps import StopAfter, collecting_unevenly, poisoned


def run_case(name, case, group):
    previews.DRAWN = case["previews"]  # In every case, they would take a third of the time.
    recipe = load_recipe(case["recipe"], case["settings"])
    inputs = Inputs(Path(case["data"]), list(map(Path, case["text"])))
    with (
        poisoned(case["poison"]) if case["poison"] and group.rank == 1 else nullcontext(),
        collecting_unevenly(group.rank) if case["previews"] else nullcontext(),
    ):
        for steps in case["stops"]:
            with suppress(StoppedError):  # Only the last rank is told.
                stop = StopAfter(steps if group.rank == group.size - 1 else None)
                train(recipe, inputs, Path(name), case["config"], group, stop)


def main():
    cases = json.loads(Path(sys.argv[-1]).read_text())
    with join_process_group() as group:
        for name, case in cases.items():
            if name == "disk-full" and group.rank == 1:
                resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
            try:
                run_case(name, case, group)
            except UserError as error:
                Path(f"{name}.error{group.rank}").write_text(str(error))


if __name__ == "__main__":
    main()

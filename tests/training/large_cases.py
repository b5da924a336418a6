"""Trainings under ZeRO 3 in one launch, each with the most parameters that a rank held whole."""

import gc
import json
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from paracap.trainer.artifacts import weights
from paracap.trainer.distributed.rendezvous import join_process_group
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.recipes import load_recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.train import train
from tests.training.mishaps import StopAfter
from tests.training.whole_models import watching_weights

PIECE_BYTES = 20_000


def run_case(case, out, config, group, stop=None):
    inputs = Inputs(Path(case["data"]), (), case["start"] and Path(case["start"]))
    recipe = load_recipe(case["recipe"], case["settings"])
    with patch.object(weights, "PIECE_BYTES", PIECE_BYTES), suppress(StoppedError):
        return train(recipe, inputs, out, config, group, StopAfter(stop))


def main():
    with join_process_group() as group:
        for name, case in json.loads(Path(sys.argv[-1]).read_text()).items():
            gc.collect()
            with watching_weights() as seen:
                report = run_case(case, Path(name), case["config"], group)
            Path(f"{name}.{group.rank}.json").write_text(json.dumps(seen | report))


if __name__ == "__main__":
    main()

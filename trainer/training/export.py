"""The run's final model: only what captioning and paraphrasing need."""

import shutil
from pathlib import Path

from paracap.data_shards.common.files import PARTIAL, sync
from paracap.trainer.artifacts.locations import PARAPHRASER
from paracap.trainer.artifacts.model_folder import load_model, save_model
from paracap.trainer.training.plan import StagePlan


def export(plans: list[StagePlan], folder: Path) -> None:
    if folder.exists():
        return
    temporary = folder.with_name(folder.name + PARTIAL)
    shutil.rmtree(temporary, ignore_errors=True)
    pictured = [plan for plan in plans if any(s.task.reads_pictures for s in plan.streams)]
    main = (pictured or plans)[-1]
    _save_trained_parts(main, temporary)
    # Training on captions alone undoes paraphrasing, so the last weights that could are kept too.
    able = [plan for plan in plans if any(s.task.name == "paraphrase" for s in plan.streams)]
    if able and able[-1] is not main:
        _save_trained_parts(able[-1], temporary / PARAPHRASER)
    temporary.rename(folder)
    sync(folder.parent)


def _save_trained_parts(plan: StagePlan, folder: Path) -> None:
    parts = {part for stream in plan.streams for part in stream.task.parts}
    save_model(load_model(plan.folder, "cpu"), folder, parts)

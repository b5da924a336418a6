"""The run's final model, without the parts that it does not need and without local paths."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch

from paracap.data_shards.common.files import PARTIAL, sync
from paracap.data_shards.extractors.base import portable_identity
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.artifacts.model_folder import load_info, save_model
from paracap.trainer.artifacts.weights import StoredWeights
from paracap.trainer.training.plan import StagePlan


def export(plans: list[StagePlan], folder: Path) -> None:
    if folder.exists():
        return
    temporary = folder.with_name(folder.name + PARTIAL)
    shutil.rmtree(temporary, ignore_errors=True)
    pictured = [plan for plan in plans if any(task.reads_pictures for task in plan.tasks)]
    main = (pictured or plans)[-1]
    _export_stage(main, temporary)
    # Later stages undo what they do not train, so the last weights with such an ability stay too.
    last_able = {
        task.export_folder: plan
        for plan in plans
        for task in plan.tasks
        if task.export_folder and task.ability in read_config(plan.folder)["abilities"]
    }
    for name, plan in last_able.items():
        if plan is not main:
            _export_stage(plan, temporary / name)
    temporary.rename(folder)
    sync(folder.parent)


def _export_stage(plan: StagePlan, folder: Path) -> None:
    info, stored = load_info(plan.folder), StoredWeights(plan.folder)
    parts = {part for task in plan.tasks for part in task.parts}
    with torch.device("meta"):
        names = info.spec.build().weights_of(parts)
    info = replace(info, extractor=portable_identity(info.extractor))
    save_model(info, {name: stored[name] for name in names}, parts, folder)

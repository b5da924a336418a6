"""The run's final model, without the parts that it does not need and without local paths."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

from paracap.data_shards.common.allocator import returning_freed_memory
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import PARTIAL, sync
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.artifacts.model_folder import export_model, load_info
from paracap.trainer.artifacts.weights import StoredWeights
from paracap.trainer.training.plan import StagePlan
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.stopping import EarlyStopping

log = logging.getLogger(__name__)


def exported_stage(plans: list[StagePlan]) -> StagePlan:
    """Return the last stage that teaches the model to read pictures, or else the last of all."""
    pictured = [plan for plan in plans if any(task.reads_features for task in plan.tasks)]
    return (pictured or plans)[-1]


def export(plans: list[StagePlan], first: Path | None, run: RunFolder) -> None:
    """Write RUN/model. `first` is the folder of the model that the run started from."""
    if run.model.exists():
        return
    temporary = run.model.with_name(run.model.name + PARTIAL)
    shutil.rmtree(temporary, ignore_errors=True)
    try:
        _write(plans, first, run, temporary)
    except (UserError, OSError):  # On a full disk, even the logs need that room.
        shutil.rmtree(temporary, ignore_errors=True)
        raise
    temporary.rename(run.model)
    sync(run.path)


@returning_freed_memory()
def _write(plans: list[StagePlan], first: Path | None, run: RunFolder, temporary: Path) -> None:
    main = exported_stage(plans)
    if first and (before := run.start_scores(main.stage.name)) and _is_worse(main, before):
        log.warning(
            f"Training has not beaten the validation {main.monitor} of the model of --from, so "
            f"that model is exported. The trained weights are in {main.folder}."
        )
        facts = {"stage": main.stage.name, "step": 0, "validation": before}
        info = replace(main.model, tasks=tuple(read_config(first)["tasks"]), training=facts)
        export_model(info, StoredWeights(first), _parts(main), temporary)
    else:
        _export_stage(main, temporary)
    # Later stages undo what they do not train, so the last weights with such an ability stay too.
    last_able = {
        task.export_folder: plan
        for plan in plans
        for task in plan.tasks
        if task.export_folder
        and task.ability in read_config(plan.folder)["abilities"]
        and task.ability not in main.model.spec.innate_abilities
    }
    for name, plan in last_able.items():
        if plan is not main:
            _export_stage(plan, temporary / name)
    for path in temporary.rglob("*"):  # Other libraries have written some of them.
        sync(path)


def _is_worse(plan: StagePlan, before: dict[str, float]) -> bool:
    after = read_config(plan.folder)["training"]["validation"]
    stopping, wanted = EarlyStopping(), plan.stage.validation.monitor
    stopping.improves(before, plan.monitor, 0, wanted)
    return after != before and not stopping.improves(after, plan.monitor, 1, wanted)


def _parts(plan: StagePlan) -> set[str]:
    return {part for task in plan.tasks for part in task.parts}


def _export_stage(plan: StagePlan, folder: Path) -> None:
    export_model(load_info(plan.folder), StoredWeights(plan.folder), _parts(plan), folder)

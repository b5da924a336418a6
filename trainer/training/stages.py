"""Taking the stages in turn, each from the best weights of the one before."""

import gc
import logging
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.extractors.base import differences
from paracap.trainer.artifacts.model_folder import load_info
from paracap.trainer.artifacts.trained_model import ModelInfo, TrainedModel
from paracap.trainer.artifacts.weights import StoredWeights
from paracap.trainer.distributed.signals import StopRequest
from paracap.trainer.models.placement import whole_shape
from paracap.trainer.training.context import RunContext
from paracap.trainer.training.loop import StageLoop
from paracap.trainer.training.plan import StagePlan
from paracap.trainer.training.validation import validate

log = logging.getLogger(__name__)

WORTH_COLLECTING = 1_000_000  # Parameters. A collection takes half a second.


def run_stages(plans: list[StagePlan], first: Path | None, context: RunContext) -> None:
    """Train the unfinished stages. The model in `first` counts as an earlier stage's result."""
    finished: dict[str, int] = context.group.on_main(lambda: context.run.record()["stages"])
    for earlier, plan in zip([first, *(plan.folder for plan in plans)], plans, strict=False):
        name = plan.stage.name
        if name in finished:
            log.info(f"Stage {name} is finished already.")
            continue
        mix = " + ".join(f"{stream.task.name} (batch {stream.batch})" for stream in plan.streams)
        frozen = f", constrained by {plan.text_encoder.name}" if plan.text_encoder else ""
        transfer = f", transfer {plan.stage.transfer}" if earlier else ""
        log.info(f"Stage {name}: {mix}{frozen}, {plan.steps:,} steps{transfer}.")
        with context.watchdog.long_call():
            start = partial(_starting_model, plan, earlier, earlier == first, context)
            model, inherited = context.group.locally(start)
        size = sum(math.prod(whole_shape(weight)) for weight in model.network.parameters())
        finished[name] = StageLoop(plan, model, inherited, sum(finished.values()), context).run()
        context.group.on_main(lambda: context.run.note(stages=finished))
        for task in plan.tasks:
            task.release()
        context.builder.release()
        del model
        # The engine's state hangs in cycles, and would lie beside the next engine's.
        if size > WORTH_COLLECTING:
            gc.collect()


def validate_start(
    plans: list[StagePlan], plan: StagePlan, first: Path, context: RunContext
) -> None:
    """Score the model in `first` in the validation of `plan`, unless that stage does so itself."""
    group, run, name = context.group, context.run, plan.stage.name
    starts_from_it = plan is plans[0] and plan.stage.transfer == "both"
    if starts_from_it or group.on_main(lambda: run.start_scores(name)):
        return
    with context.watchdog.long_call():
        model = group.locally(lambda: context.builder.for_use(first, plan.model))
    passes = context.deepspeed.micro_batches(plan.largest_batch, group.size)
    with torch.no_grad():  # A signal waits for the first step, as during the rest of the set-up.
        scores = validate(model, plan, passes, group, StopRequest()).scores
    group.on_main(lambda: run.note_start_scores(name, scores))
    del model
    gc.collect()


def _starting_model(
    plan: StagePlan, earlier: Path | None, from_another_run: bool, context: RunContext
) -> tuple[TrainedModel, ModelInfo | None]:
    """Build a stage's model, and copy into it what the stage keeps of the model in `earlier`.

    If those weights can already do the stage's main task, the second result describes them.
    """
    info, spec = plan.model, plan.model.spec
    context.group.seed(derive_seed(context.seed, "weights", plan.stage.name))
    network = context.builder.for_training(spec)
    if earlier is None:
        return info.with_network(network), None
    before, parts = load_info(earlier), spec.transferred_parts(plan.stage.transfer)
    same_features = not differences(before.extractor, info.extractor)
    network.inherit(StoredWeights(earlier), parts, same_features)
    # An encoder that was trained against a text encoder of this run can still be explained by it.
    keeps_encoder = set(spec.transferred_parts("encoder")) <= set(parts)
    constraint = before.constraint if keeps_encoder and not from_another_run else None
    info = replace(info, rewarded_by=tuple(dict.fromkeys(before.rewarded_by + info.rewarded_by)))
    model = replace(info, constraint=info.constraint or constraint).with_network(network)
    main = plan.tasks[0]
    can_read = same_features or not main.reads_features or main.ability in spec.innate_abilities
    same_bridge = before.spec.architecture().get("bridge") == spec.architecture().get("bridge")
    is_intact = set(main.parts) <= set(parts) and can_read and same_bridge
    if not is_intact or main.ability not in before.abilities:
        return model, None
    abilities = tuple(name for name in info.abilities if name in before.abilities)
    return model, replace(info, tasks=before.tasks, abilities=abilities, constraint=constraint)

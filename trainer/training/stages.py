"""Taking the stages in turn, each from the best weights of the one before."""

import gc
import logging
from dataclasses import replace
from functools import partial

from paracap.data_shards.common.seeds import derive_seed
from paracap.trainer.artifacts.model_folder import load_model
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.models.shared.joint import TRANSFERS, JointModel
from paracap.trainer.tasks.base import release
from paracap.trainer.training.data.text_stats import Text
from paracap.trainer.training.loop import RunContext, StageLoop
from paracap.trainer.training.plan import StagePlan, architecture
from paracap.trainer.training.warm_start import adapted

log = logging.getLogger(__name__)

WORTH_COLLECTING = 1_000_000  # Parameters. A collection takes half a second.


def run_stages(
    plans: list[StagePlan], text: Text, first: TrainedModel | None, context: RunContext
) -> None:
    """`first` stands before the first stage, as if it were a stage's result."""
    finished: dict[str, int] = context.group.on_main(lambda: context.run.record()["stages"])
    for previous, plan in zip([None, *plans], plans, strict=False):
        name = plan.stage.name
        if name in finished:
            log.info(f"Stage {name} is finished already.")
            continue
        model = _fresh_model(plan, text, context)
        if previous is not None:
            earlier = context.group.locally(partial(load_model, previous.folder, "cpu"))
            model = _take_over(model, plan, earlier)
        elif first is not None:
            model = _take_over(model, plan, adapted(first, model))
        mix = " + ".join(f"{stream.task.name} (batch {stream.batch})" for stream in plan.streams)
        frozen = f", constrained by {plan.text_encoder.name}" if plan.text_encoder else ""
        transfer = f", transfer {plan.stage.transfer}" if previous or first else ""
        log.info(f"Stage {name}: {mix}{frozen}, {plan.steps:,} steps{transfer}.")
        finished[name] = StageLoop(plan, model, sum(finished.values()), context).run()
        context.group.on_main(lambda: context.run.note(stages=finished))
        for stream in plan.streams:
            release(stream.task)
        # The engine's state hangs in cycles, and would lie beside the next engine's.
        if sum(weight.numel() for weight in model.network.parameters()) > WORTH_COLLECTING:
            gc.collect()


def _fresh_model(plan: StagePlan, text: Text, context: RunContext) -> TrainedModel:
    recipe, extractor = context.recipe, context.dataset.extractor
    shape = architecture(recipe, text)
    context.group.seed(derive_seed(recipe.seed, "weights", plan.stage.name))
    network = JointModel(shape).eval()
    decoding = Decoding(recipe.decoding.beam, recipe.decoding.length_penalty, plan.max_length)
    tasks = tuple(stream.task.name for stream in plan.streams)
    constraint = None
    if plan.text_encoder and (settings := plan.stage.tasks.constraint):
        scale = settings.factor(shape.width, shape.heads)
        constraint = {"text_encoder": plan.text_encoder.name, "scale": scale}
    return TrainedModel(network, text.tokenizer, extractor, decoding, tasks, constraint, {})


def _take_over(model: TrainedModel, plan: StagePlan, earlier: TrainedModel) -> TrainedModel:
    parts = TRANSFERS[plan.stage.transfer]
    for part in parts:
        weights = earlier.network.get_submodule(part).state_dict()
        model.network.get_submodule(part).load_state_dict(weights)
    # An encoder that was trained against a text encoder can still be explained by it.
    inherited = earlier.constraint if "encoder" in parts else None
    return replace(model, constraint=model.constraint or inherited)

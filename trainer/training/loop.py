"""The one training loop. It runs a stage, and knows no task by name."""

import logging
import time
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.locations import can_do
from paracap.trainer.artifacts.model_folder import save_model
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.distributed.signals import StoppedError, StopRequest
from paracap.trainer.engine.checkpoints import Checkpoints
from paracap.trainer.engine.config import DeepSpeedSettings
from paracap.trainer.engine.engine import Engine
from paracap.trainer.engine.optimizers import schedule_factor
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.data.feed import Feed, Passes
from paracap.trainer.training.plan import StagePlan
from paracap.trainer.training.records.meter import Speedometer, Tally
from paracap.trainer.training.records.previews import draw_previews
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.stopping import EarlyStopping
from paracap.trainer.training.validation import diverged, validate

log = logging.getLogger(__name__)

SHOWN = ("loss", "reward", "reconstruction", "Bleu_4", "CIDEr")
MOST_SKIPPED_IN_A_ROW = 10


@dataclass(frozen=True)
class RunContext:
    """What all stages of a run share."""

    recipe: Recipe
    dataset: Dataset
    run: RunFolder
    deepspeed: DeepSpeedSettings
    checkpoints: Checkpoints
    group: ProcessGroup
    stop: StopRequest


@dataclass(frozen=True)
class _Agreement:
    """What the ranks tell each other before a step, in one all-reduce."""

    counts: dict[str, float]
    tokens: float
    stop: bool
    save: bool


def _shown(values: dict[str, Any]) -> str:
    return ", ".join(f"{key} {values[key]:.3f}" for key in SHOWN if key in values)


class StageLoop:
    def __init__(
        self,
        plan: StagePlan,
        model: TrainedModel,
        steps_before: int,
        context: RunContext,
    ) -> None:
        """`model` has the first weights. It stays a plain copy on the host, for validation."""
        self._plan, self._model, self._context = plan, model, context
        self._steps_before, self._group = steps_before, context.group
        self._passes = context.deepspeed.micro_batches(plan.largest_batch, self._group.size)
        self._engine = Engine(
            model.network,
            [stream.task for stream in plan.streams],
            plan.stage.optimizer,
            context.deepspeed,
            self._passes,
            self._group,
            context.recipe.running,
        )
        self._tally, self._speed = Tally(), Speedometer()
        self._step, self._skipped_in_a_row, self._stopping = 0, 0, EarlyStopping()
        self._saved_step, self._saved_at = 0, time.monotonic()
        self._summary = ""

    def run(self) -> int:
        """Train to the stage's end, and return how many steps it took."""
        stage = self._plan.stage
        self._resume()
        with (
            closing(self._engine),
            closing(Feed(self._plan.streams, self._passes, self._group)) as feed,
            Progress(stage.name, self._plan.steps, "steps", self._step) as progress,
        ):
            self._speed = Speedometer()
            while self._step < self._plan.steps:
                may_stop = self._step >= stage.min_steps
                if may_stop and self._stopping.is_exhausted(stage.validation.patience):
                    log.info(f"{stage.name}: {stage.validation.monitor} has stopped improving.")
                    break
                self._take_step(feed)
                progress.advance(note=self._summary)
        return self._step

    def _take_step(self, feed: Feed) -> None:
        plan, stage, recipe = self._plan, self._plan.stage, self._context.recipe
        passes, agreed = self._load_and_agree(feed)
        if agreed.stop or agreed.save:
            self._save()
        if agreed.stop:
            raise StoppedError(
                f"Stopped by a signal, and saved at step {self._step:,} of stage {stage.name}. "
                "Run the same command again to resume."
            )
        # Dropout depends on the step alone, so a checkpoint needs no random state.
        seed = derive_seed(recipe.seed, "dropout", stage.name, self._step, self._group.rank)
        self._group.seed(seed)
        factor = schedule_factor(stage.schedule, self._step, plan.steps, plan.epoch_steps)
        learning_rate = stage.optimizer.learning_rate * factor
        sums = self._engine.step(passes, agreed.counts, plan.factors(self._step), learning_rate)
        self._step += 1
        self._speed.add(agreed.tokens)
        if sums is None:
            self._note_skipped()
        else:
            self._tally.add(sums, agreed.counts)
            self._skipped_in_a_row = 0
        every = stage.validation.every_steps or plan.epoch_steps
        validating = self._step % every == 0 or self._step == plan.steps
        if validating or self._step % recipe.running.log_every_steps == 0:
            self._log(learning_rate, validating)

    def _load_and_agree(self, feed: Feed) -> tuple[Passes, _Agreement]:
        passes: Passes = []
        fault = None
        try:
            passes = feed.get(self._step)
        except (UserError, OSError) as error:
            fault = error
        batches = [batch for batches in passes for batch in batches]
        terms = self._engine.terms
        counts = [sum(batch.counts.get(term, 0) for batch in batches) for term in terms]
        minutes = (time.monotonic() - self._saved_at) / 60
        due = minutes >= self._context.recipe.running.save_every_minutes
        flags = [self._context.stop.made, due, bool(fault)]
        ours = [*counts, sum(batch.tokens for batch in batches), *flags]
        *counts, tokens, stop, save, faults = self._group.sum(
            torch.tensor(ours, dtype=torch.float64)
        )
        if faults:
            self._save()
            self._group.raise_any(fault)
        return passes, _Agreement(dict(zip(terms, counts, strict=True)), tokens, stop > 0, save > 0)

    def _log(self, learning_rate: float, validating: bool) -> None:
        name = self._plan.stage.name
        line: dict[str, Any] = {
            "stage": name,
            "step": self._steps_before + self._step,
            "epoch": self._step / self._plan.epoch_steps,
            **self._tally.read(self._plan.factors(self._step - 1)),
            **self._speed.read(),
            "learning_rate": learning_rate,
            "time": time.time(),
        }
        self._tally = Tally()
        self._summary = f"{_shown(line)}, {line['steps_per_second']:.3g} steps/s"
        if validating:
            line |= self._validate()
        self._group.on_main(lambda: self._context.run.log_metrics(line))
        if validating:
            self._save()
        self._speed = Speedometer()

    def _note_skipped(self) -> None:
        self._tally.skipped += 1
        self._skipped_in_a_row += 1
        stage = self._plan.stage
        if self._skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            steps = f"{self._skipped_in_a_row} steps in a row, up to step {self._step:,}"
            raise diverged(stage, f"The loss or its gradient is not finite in {steps}")
        log.warning(
            f"Step {self._step:,} of stage {stage.name} is skipped: its loss or its gradient is "
            "not finite."
        )

    def _validate(self) -> dict[str, float]:
        stage, run = self._plan.stage, self._context.run
        self._engine.update_plain()
        self._model.network.to(self._group.device)
        scores, samples = validate(self._model, self._plan, self._passes, self._group)
        monitor = stage.validation.monitor
        if not scores.get(monitor):
            instead = (
                "the validation loss chooses" if "loss" in scores else "the newest weights win"
            )
            log.warning(f"Validation gives no {monitor} above 0, so {instead} for now.")
        best = self._stopping.improves(scores, monitor, self._step)
        name = f"{stage.name}-{self._step:07d}"
        self._group.on_main(lambda: run.write_samples(name, samples))
        if can_do(self._model.tasks, "caption"):
            self._group.on_main(
                lambda: draw_previews(self._model, self._context.dataset, run, name)
            )
        self._model.network.cpu()
        if best:
            facts = {"stage": stage.name, "step": self._step, "validation": scores}
            exported = replace(self._model, training=facts)
            self._group.on_main(lambda: save_model(exported, self._plan.folder))
        log.info(
            f"{stage.name}: epoch {self._step / self._plan.epoch_steps:.4g}, {self._summary}; "
            f"validation {_shown(scores)}{' (best)' if best else ''}"
        )
        return {f"val/{key}": value for key, value in scores.items()}

    def _save(self) -> None:
        if self._step > self._saved_step:
            state = {
                "step": self._step,
                "skipped_in_a_row": self._skipped_in_a_row,
                "stopping": asdict(self._stopping),
                "tally": asdict(self._tally),
                "engine": self._engine.state(),
            }
            self._context.checkpoints.save(self._plan.number, self._step, self._engine.save, state)
        self._saved_step, self._saved_at = self._step, time.monotonic()

    def _resume(self) -> None:
        if found := self._context.checkpoints.newest(self._plan.number):
            state = found.state
            self._engine.load(found.files, state["engine"])
            self._step = self._saved_step = state["step"]
            self._skipped_in_a_row = state["skipped_in_a_row"]
            self._stopping, self._tally = (
                EarlyStopping(**state["stopping"]),
                Tally(**state["tally"]),
            )
            log.info(f"Resuming from {found.folder}.")
        last = self._steps_before + self._step
        self._group.on_main(lambda: self._context.run.forget_metrics_after(last))

"""The one training loop. It runs a stage, and knows no task by name."""

import logging
import time
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from paracap.data_shards.common.errors import SharedError, UserError
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.common.seeds import derive_seed
from paracap.trainer.artifacts.trained_model import ModelInfo, TrainedModel
from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.engine.checkpoints import Checkpoint
from paracap.trainer.engine.engine import Engine, trained_weights
from paracap.trainer.engine.speed import matmul_speed
from paracap.trainer.tasks.base import Validation
from paracap.trainer.training.context import RunContext
from paracap.trainer.training.data.feed import Feed, Passes
from paracap.trainer.training.data.mixture import scores_of
from paracap.trainer.training.plan import StagePlan
from paracap.trainer.training.records.best_weights import BestWeights
from paracap.trainer.training.records.meter import Speedometer, Tally
from paracap.trainer.training.records.previews import draw_previews
from paracap.trainer.training.stopping import EarlyStopping
from paracap.trainer.training.validation import diverged, validate

log = logging.getLogger(__name__)

MOST_SKIPPED_IN_A_ROW = 10


@dataclass(frozen=True)
class _Agreement:
    """What the ranks tell each other before a step, in one all-reduce."""

    counts: dict[str, float]
    tokens: float
    operations: float
    stop: bool
    save: bool


class StageLoop:
    def __init__(
        self,
        plan: StagePlan,
        model: TrainedModel,
        inherited: ModelInfo | None,
        steps_before: int,
        context: RunContext,
    ) -> None:
        """`inherited` describes the first weights, if training must beat them to be kept."""
        self._plan, self._model, self._inherited, self._context = plan, model, inherited, context
        self._steps_before, self._group = steps_before, context.group
        self._passes = context.deepspeed.micro_batches(plan.largest_batch, self._group.size)
        with context.watchdog.long_call():
            trained = trained_weights(model.network, plan.tasks)
            self._best = BestWeights(plan.folder, model.network, trained, self._group)
            self._engine = Engine(
                model.network,
                plan.tasks,
                plan.stage.optimizer,
                context.deepspeed,
                self._passes,
                self._group,
                context.running,
            )
        peak_speed = matmul_speed(self._group.device, context.deepspeed.precision.dtype)
        self._tally, self._speed = Tally(), Speedometer(self._group, peak_speed)
        self._step, self._skipped_in_a_row, self._stopping = 0, 0, EarlyStopping()
        self._saved_step, self._saved_at = 0, time.monotonic()
        # While a step's validation is due, this holds its line of metrics.
        self._unvalidated: dict[str, Any] | None = None
        self._summary = ""
        # A checkpoint holds only what trains, and so names the model that has the other weights.
        self._base = model.spec.architecture().get("base")

    def run(self) -> int:
        """Train to the stage's end, and return how many steps it took."""
        stage = self._plan.stage
        with closing(self._engine):
            self._resume()
            if self._step == 0 and self._inherited:
                scores = self._validate(self._inherited)
                if self._steps_before == 0:
                    self._group.on_main(
                        lambda: self._context.run.note_start_scores(stage.name, scores)
                    )
            self._validate_if_due()
            self._train()
        with self._context.watchdog.long_call():
            best = self._best.finish()
        if best.training["step"] == 0:
            log.warning(
                f"Stage {stage.name} never beat the validation {self._plan.monitor} of the "
                "weights that it started from, so those are kept."
            )
        return self._step

    def _train(self) -> None:
        stage = self._plan.stage
        with (
            closing(Feed(self._plan.streams, self._passes, self._group)) as feed,
            Progress(stage.name, self._plan.steps, "steps", self._step) as progress,
        ):
            self._speed.restart()
            while self._step < self._plan.steps:
                may_stop = self._step >= stage.min_steps
                if may_stop and self._stopping.is_exhausted(stage.validation.patience):
                    log.info(f"{stage.name}: {self._plan.monitor} has stopped improving.")
                    break
                self._take_step(feed)
                progress.advance(note=self._summary)

    def _stopped(self) -> StoppedError:
        return StoppedError(
            f"Stopped by a signal, and saved at step {self._step:,} of stage "
            f"{self._plan.stage.name}. Run the same command again to resume."
        )

    def _take_step(self, feed: Feed) -> None:
        plan, stage, context = self._plan, self._plan.stage, self._context
        passes, agreed = self._load_and_agree(feed)
        if agreed.stop or agreed.save:
            self._save()
        if agreed.stop:
            raise self._stopped()
        # Dropout depends on the step alone, so a checkpoint needs no random state.
        seed = derive_seed(context.seed, "dropout", stage.name, self._step, self._group.rank)
        self._group.seed(seed)
        learning_rate, validating = plan.learning_rate(self._step), plan.validates(self._step + 1)
        is_logged = validating or (self._step + 1) % context.running.log_every_steps == 0
        factors = plan.factors(self._step)
        sums = self._engine.step(passes, agreed.counts, factors, learning_rate, is_logged)
        self._step += 1
        self._speed.add(agreed.tokens, agreed.operations)
        if sums is None:
            self._note_skipped()
        else:
            self._tally.add(sums, agreed.counts)
            self._skipped_in_a_row = 0
        if is_logged:
            self._log(learning_rate, validating)

    def _load_and_agree(self, feed: Feed) -> tuple[Passes, _Agreement]:
        passes: Passes = []
        fault = None
        try:
            with self._speed.waiting_for_data():
                passes = feed.get(self._step)
        except (UserError, OSError) as error:
            fault = error
        batches = [batch for batches in passes for batch in batches]
        terms = self._engine.terms
        counts = [sum(batch.counts.get(term, 0) for batch in batches) for term in terms]
        minutes = (time.monotonic() - self._saved_at) / 60
        due = minutes >= self._context.running.save_every_minutes
        flags = [self._context.stop.made, due, bool(fault)]
        operations = sum(
            task.operations(self._model.network, batch)
            for one in passes
            for task, batch in zip(self._plan.tasks, one, strict=True)
        )
        ours = [*counts, sum(batch.tokens for batch in batches), operations, *flags]
        *counts, tokens, operations, stop, save, faults = self._group.sum(
            torch.tensor(ours, dtype=torch.float64)
        )
        if faults:
            self._save()
            self._group.raise_any(fault)
        by_term = dict(zip(terms, counts, strict=True))
        return passes, _Agreement(by_term, tokens, operations, stop > 0, save > 0)

    def _log(self, learning_rate: float, validating: bool) -> None:
        name, norm = self._plan.stage.name, self._engine.gradient_norm
        line: dict[str, Any] = {
            "stage": name,
            "step": self._steps_before + self._step,
            "epoch": self._step / self._plan.epoch_steps,
            **self._tally.read(self._plan.factors(self._step - 1)),
            **({} if norm is None else {"gradient_norm": norm}),
            **self._speed.read(),
            "learning_rate": learning_rate,
            "time": time.time(),
        }
        self._tally = Tally()
        self._summary = self._summarise(line)
        if validating:
            # A validation can fail, or outlast the job, and must not take the steps with it.
            self._unvalidated = line
            self._save()
            self._validate_if_due()
        else:
            self._group.on_main(lambda: self._context.run.log_metrics(line))
        self._speed.restart()

    def _shown(self, values: dict[str, Any]) -> str:
        names = dict.fromkeys(["loss", *(n for task in self._plan.tasks for n in task.headline)])
        return ", ".join(f"{name} {values[name]:.3f}" for name in names if name in values)

    def _summarise(self, line: dict[str, Any]) -> str:
        return f"{self._shown(line)}, {line['steps_per_second']:.3g} steps/s"

    def _note_skipped(self) -> None:
        self._tally.skipped += 1
        self._skipped_in_a_row += 1
        stage = self._plan.stage
        if self._skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            steps = f"{self._skipped_in_a_row} steps in a row, up to step {self._step:,}"
            raise diverged(stage, f"The loss or its gradient is not finite in {steps}")
        if self._group.is_main:
            skipped = f"Step {self._step:,} of stage {stage.name} is skipped"
            suspect = "".join(stream.suspect(self._step - 1) for stream in self._plan.streams)
            log.warning(f"{skipped}: its loss or its gradient is not finite.{suspect}")

    def _validate_if_due(self) -> None:
        if (line := self._unvalidated) is None:
            return
        scores = {f"val/{key}": value for key, value in self._validate(self._model).items()}
        self._group.on_main(lambda: self._context.run.log_metrics(line | scores))
        self._unvalidated = None
        self._context.checkpoints.amend(self._plan.number, self._step, self._state())

    def _validate(self, info: ModelInfo) -> dict[str, float]:
        """Score the present weights, and keep them as the model `info` if they are the best."""
        stage = self._plan.stage
        try:
            scores = self._engine.evaluate(self._score_and_show).scores
        except SharedError:
            if self._group.any(self._context.stop.signalled):
                raise self._stopped() from None
            raise
        monitor = self._plan.monitor
        if not scores.get(monitor):
            instead = (
                "the validation loss chooses" if "loss" in scores else "the newest weights win"
            )
            log.warning(f"Validation gives no {monitor} above 0, so {instead} for now.")
        if best := self._stopping.improves(scores, monitor, self._step, stage.validation.monitor):
            facts = {"stage": stage.name, "step": self._step, "validation": scores}
            with self._context.watchdog.long_call():
                self._best.keep(self._engine, replace(info, training=facts))
        epoch = f"epoch {self._step / self._plan.epoch_steps:.4g}, {self._summary}"
        way = f", {self._plan.validation_decoding.describe_search()}" * self._plan.decodes
        log.info(
            f"{stage.name}: {epoch if self._step else 'before training'}; "
            f"validation {self._shown(scores)}{way}{' (best)' if best and self._step else ''}"
        )
        for name in self._plan.shares:
            if own := self._shown(scores_of(name, scores)):
                log.info(f"  on {name}: {own}")
        return scores

    def _score_and_show(self) -> Validation:
        context, name = self._context, f"{self._plan.stage.name}-{self._step:07d}"
        found = validate(self._model, self._plan, self._passes, self._group, context.stop)
        self._group.on_main(lambda: context.run.write_samples(name, found.examples))
        if any(task.reads_pictures for task in self._plan.tasks):
            draw_previews(self._model, context.data.first, context.run, name, context.builder)
        return found

    def _state(self) -> dict[str, Any]:
        return {
            "step": self._step,
            "skipped_in_a_row": self._skipped_in_a_row,
            "stopping": asdict(self._stopping),
            "tally": asdict(self._tally),
            "engine": self._engine.state(),
            "unvalidated": self._unvalidated,
            "base": self._base,
        }

    def _save(self) -> None:
        if self._step > self._saved_step:
            with self._context.watchdog.long_call():
                facts = {"stage": self._plan.stage.name, "step": self._step, "validation": {}}
                describe = partial(self._best.describe, replace(self._model, training=facts))
                save = self._context.checkpoints.save
                save(self._plan.number, self._step, self._engine.save, self._state(), describe)
        self._saved_step, self._saved_at = self._step, time.monotonic()

    def _resume(self) -> None:
        with self._context.watchdog.long_call():
            if found := self._context.checkpoints.newest(self._plan.number):
                _require_same_base(found, self._base)
                self._engine.load(found.files, found.state["engine"])
                self._restore(found.state)
                log.info(f"Resuming from {found.folder}.")
        last = self._steps_before + self._step - bool(self._unvalidated)
        self._group.on_main(lambda: self._context.run.forget_metrics_after(last))

    def _restore(self, state: dict[str, Any]) -> None:
        self._step = self._saved_step = state["step"]
        self._skipped_in_a_row = state["skipped_in_a_row"]
        self._stopping, self._tally = EarlyStopping(**state["stopping"]), Tally(**state["tally"])
        self._unvalidated = state.get("unvalidated")
        self._summary = self._summarise(self._unvalidated) if self._unvalidated else ""


def _require_same_base(checkpoint: Checkpoint, base: dict[str, Any] | None) -> None:
    if base and (then := checkpoint.state["base"])["weights"] != base["weights"]:
        revision = f", revision {then['revision']}" if then["revision"] else ""
        raise SharedError(
            f"{checkpoint.folder} was trained from {then['name']}{revision}, and the weights of "
            f"{base['name']} are others. Put the original model back, or choose another --out."
        )

"""Training a study's trials in turn, each from the stages that another has finished."""

import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import PARTIAL, copy_folder, write_text
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.data_shards.load.storage import Place
from paracap.trainer.artifacts.locations import RUN_RECORD, stage_folder
from paracap.trainer.artifacts.model_folder import load_model
from paracap.trainer.artifacts.trained_pictures import held_out_split
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.distributed.signals import StopRequest
from paracap.trainer.evaluation.aligner import Aligner, require_boxes
from paracap.trainer.evaluation.phrases import Entities
from paracap.trainer.evaluation.pointing import measure_pointing
from paracap.trainer.evaluation.split_scores import Captioned, score_captioned, write_results
from paracap.trainer.metrics.scoring import image_statistics
from paracap.trainer.studies.definition import Trial
from paracap.trainer.studies.scores import Outcome, ScoreFolder
from paracap.trainer.training.data.inputs import Inputs, require_unchanged
from paracap.trainer.training.data.mixture import Mixture
from paracap.trainer.training.records.evaluations import note_evaluation
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.train import train
from paracap.trainer.training.validation import caption_on_all_ranks

log = logging.getLogger(__name__)

# Of a run's record. The last two are there if its user has trained that run longer.
_NOT_INHERITED = {"recipe", "labels", "earlier_lengths", "continuation"}


def _trained_data(run: RunFolder, place: Place) -> Dataset:
    require_unchanged(run.record()["inputs"], data := Mixture([place]), [])
    return data.first


@dataclass(frozen=True)
class Runner:
    """Trains and scores the trials that have no scores yet."""

    out: Path
    scores: ScoreFolder
    data: Mapping[str | None, Place]
    config: str | None
    scoring: Mapping[str, bool]
    entities: Path | None
    group: ProcessGroup
    stop: StopRequest

    def run(self, groups: Sequence[Sequence[Trial]]) -> None:
        trials = [(trial, siblings) for siblings in groups for trial in siblings]
        pending = self.group.on_main(lambda: [pair for pair in trials if self._is_pending(pair[0])])
        for number, (trial, siblings) in enumerate(pending, 1):
            log.info(f"\nTrial {number} of {len(pending)}: {trial.name}")
            self.group.on_main(partial(self._inherit, trial, siblings))
            self._train(trial)

    def _folder(self, trial: Trial) -> RunFolder:
        return RunFolder(self.out / "runs" / trial.name)

    def _is_pending(self, trial: Trial) -> bool:
        """Say whether a trial is still to train, and check its inputs before any trial starts."""
        dataset = Dataset(self.data[trial.data])
        if self.scores.read(trial, dataset):
            return False
        if not any(shard.captions for shard in dataset.shards_of("test")):
            raise UserError(f"The test split of {dataset.name} has no captions to score against.")
        if trial.text:
            Dataset(self.data[trial.text])
        if self.entities:
            Entities(self.entities)
            require_boxes(dataset.extractor, dataset.name)
        return True

    def _inherit(self, trial: Trial, siblings: Sequence[Trial]) -> None:
        """Start a trial's folder with the finished stages that it shares with another trial."""
        run = self._folder(trial)
        shared, sibling = max(
            ((self._shared(trial, t), t) for t in siblings), key=lambda pair: pair[0]
        )
        if run.path.exists() or not shared:
            return
        source, names = self._folder(sibling), [s.name for s in trial.recipe.stages[:shared]]
        draft, record = RunFolder(Path(f"{run.path}{PARTIAL}")), source.record()
        shutil.rmtree(draft.path, ignore_errors=True)
        copy_folder(source.tokenizer, draft.tokenizer)
        draft.note_left_out_sets(source.left_out_sets() or [])
        for number, name in enumerate(names):
            if name in record["stages"]:  # A stage that has no data is left out.
                place = stage_folder(Path(), number, name)
                copy_folder(source.path / place, draft.path / place)
        lines = [
            json.dumps(line) + "\n" for line in source.metric_lines() if line["stage"] in names
        ]
        write_text(draft.metrics, "".join(lines))
        finished = {name: steps for name, steps in record["stages"].items() if name in names}
        kept = {key: record[key] for key in record.keys() - _NOT_INHERITED}
        draft.store_recipe(trial.recipe, **{**kept, "stages": finished})
        draft.path.rename(run.path)
        log.info(f"It takes {' and '.join(names)} from {sibling.name}.")

    def _shared(self, trial: Trial, other: Trial) -> int:
        """Count the first stages that are the same in both, and finished in the other's folder."""
        run = self._folder(other)
        if not (run.path / RUN_RECORD).exists() or not (finished := run.record()["stages"]):
            return 0
        trained = replace(other, recipe=run.stored_recipe())
        counts = [n for n, stage in enumerate(trial.recipe.stages, 1) if stage.name in finished]
        return max((n for n in counts if trial.key(n) == trained.key(n)), default=0)

    def _train(self, trial: Trial) -> None:
        run, group, data = self._folder(trial), self.group, self.data[trial.data]
        inputs = Inputs(data, [self.data[trial.text]] if trial.text else [])
        report = train(trial.recipe, inputs, run.path, self.config, group, self.stop, self.out)
        model = group.locally(lambda: load_model(run.model, group.device))
        dataset = group.locally(lambda: _trained_data(run, data))
        split = group.locally(lambda: held_out_split(dataset, "test", [run.path]))
        made = caption_on_all_ranks(model, split, group) if "caption" in model.abilities else []

        def store_scores() -> None:
            test, by_image = self._test(run, dataset, split, made) if made else ({}, [])
            note_evaluation(run.model, model, dataset, "test", len(made), model.decoding, test)
            origin = trial.key(), dataset.manifest.source, dataset.extractor
            val = report["scores"] or model.training["validation"]
            self.scores.write(trial, Outcome(*origin, run.record()["stages"], val, test, by_image))

        group.on_main(store_scores)

    def _test(
        self, run: RunFolder, dataset: Dataset, split: Split, images: list[Captioned]
    ) -> tuple[dict[str, float], list[float]]:
        write_results(images, run.path / "results-test.json")
        values = score_captioned(images, dataset, **self.scoring).report_missing()
        if self.entities:
            values |= self._pointing(run, split, self.entities)
        if "CIDEr" not in values:
            return values, []
        images = sorted(images, key=lambda image: str(image.id))
        by_image = image_statistics(
            [i.caption for i in images], [i.references for i in images], True
        )
        return values, by_image[:, -1].round(3).tolist()

    def _pointing(self, run: RunFolder, split: Split, entities: Path) -> dict[str, float]:
        """Measure pointing by attention, which every cell has, and by the constraint if any."""
        aligner = Aligner.load(run.path, str(self.group.device))
        aligners = {"pointing": replace(aligner, text_encoder=None)}
        if aligner.text_encoder:
            aligners["constraint_pointing"] = aligner
        values = {}
        for name, one in aligners.items():
            found = measure_pointing(one, split, Entities(entities).phrases)
            if not found.phrases:
                log.warning(f"Pointing is missing: {entities} annotates no test image.")
                break
            values[name] = found.best_region / found.phrases
        return values

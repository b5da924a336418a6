"""What a finished training reports: the exported model's scores, and what training gained."""

from dataclasses import asdict
from itertools import zip_longest
from typing import Any

from paracap.data_shards.load.dataset import Split
from paracap.trainer.artifacts.locations import read_config
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.evaluation.split_scores import (
    free_results_path,
    score_captioned,
    write_results,
)
from paracap.trainer.tasks.base import EXAMPLES_SHOWN
from paracap.trainer.training.context import RunContext
from paracap.trainer.training.data.corpus import Corpus
from paracap.trainer.training.data.mixture import mean_scores, named_scores
from paracap.trainer.training.plan import StagePlan
from paracap.trainer.training.records.console_log import ConsoleLog
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.scores import ScoreRecord, metric_name, write_scores
from paracap.trainer.training.validation import caption_on_all_ranks


def final_report(corpus: Corpus, context: RunContext) -> dict[str, Any]:
    """Score the exported model, as a user who loads it will get it."""
    run, group, name = context.run, context.group, context.running.report_split
    with context.watchdog.long_call():
        model = group.locally(lambda: context.builder.for_use(run.model))
    report = {"run": str(run.path), "data": corpus.data.name, "split": name}
    if "caption" not in model.abilities or not (splits := corpus.held_out(name)):
        return {**report, "scores": {}, "samples": []}
    report["decoding"] = model.decoding.describe()
    if len(splits) == 1:
        return report | _score(model, splits.popitem()[1], name, context)
    datasets = dict(zip(corpus.data.names, corpus.data.datasets, strict=True))
    each = {
        label: {"data": datasets[label].name, **_score(model, split, f"{name}-{label}", context)}
        for label, split in splits.items()
    }
    rows = zip_longest(*(one.pop("samples") for one in each.values()))
    return report | {
        "images": sum(one["images"] for one in each.values()),
        "scores": mean_scores({label: one["scores"] for label, one in each.items()}, corpus.shares),
        "samples": [sample for row in rows for sample in row if sample],
        "data_sets": each,
    }


def _score(model: TrainedModel, split: Split, name: str, context: RunContext) -> dict[str, Any]:
    """Caption and score a split, and write its captions as the results called `name`."""
    run, group = context.run, context.group
    images = caption_on_all_ranks(model, split, group)
    scores = group.on_main(lambda: score_captioned(images).report_missing())
    group.on_main(lambda: write_results(images, free_results_path(images, run.path, name)))
    samples = [asdict(image) for image in images[:EXAMPLES_SHOWN]]
    return {"images": len(images), "scores": scores, "samples": samples}


def validation_progress(main: StagePlan, run: RunFolder) -> dict[str, Any]:
    """Return the validation scores of the model of --from and of the export, if there are both."""
    if (before := run.start_scores(main.stage.name)) is None:
        return {}
    after = read_config(run.model)["training"]["validation"]
    return {"validation": {"before": before, "after": after}}


def note_scores(
    report: dict[str, Any], main: StagePlan, run: RunFolder, console: ConsoleLog
) -> None:
    """Store the export's best validation and its final scores."""
    facts = read_config(run.model)["training"]
    about = f"The validation that chose the export, at step {facts['step']:,} of {facts['stage']}."
    way = main.validation_decoding.describe()
    write_scores(run, ScoreRecord("best", facts["validation"], way, about))
    if report["scores"]:
        each = {name: one["scores"] for name, one in report.get("data_sets", {}).items()}
        scores, split = report["scores"] | named_scores(each), report["split"]
        about = f"The export, on {report['images']:,} {split} images."
        name = f"final/{metric_name(split)}"
        write_scores(run, ScoreRecord(name, scores, report["decoding"], about))
        listed = ", ".join(f"{key} {value:.4g}" for key, value in report["scores"].items())
        console.write(f"{about} Decoding: {report['decoding']}. Scores: {listed}.")

"""Settling a run's text once: what is left out of it, its tokenizer and its statistics."""

from dataclasses import asdict

from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.artifacts.trained_pictures import (
    TRAINED_PICTURES,
    record_trained_pictures,
    trained_pictures,
    trained_positions,
)
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.text import save_tokenizer
from paracap.trainer.training.data.corpus import Corpus, paired_splits
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.leaks import Leaks, leaking_sets, report_leaking_sets
from paracap.trainer.training.data.mixture import Mixture
from paracap.trainer.training.data.text_stats import TextStats, measure_text
from paracap.trainer.training.data.vocabulary import choose_tokenizer
from paracap.trainer.training.records.run_folder import RunFolder


def settle_data(
    run: RunFolder, recipe: Recipe, data: Mixture, inputs: Inputs, first: ModelInfo | None
) -> tuple[Leaks, TextStats]:
    """Work these out for a new run and store them in it, or read a resumed run's. For one rank."""
    corpora, is_new = inputs.corpora(), not run.record()["text_stats"]
    run.note(extractor=data.extractor)
    paired = paired_splits(data.datasets, recipe)
    if is_new:
        run.note_left_out_sets(leaking_sets(data.datasets, corpora, paired))
    if is_new or not (run.path / TRAINED_PICTURES).exists():
        record_trained_pictures(
            run.path, data.datasets if inputs.trains_on_data else [], inputs.start
        )
    trained, scored = trained_pictures([run.path]), ("val", recipe.running.report_split)
    leaks = Leaks(
        {
            (label, name): trained_positions(dataset, name, trained)
            for label, dataset in zip(data.names, data.datasets, strict=True)
            for name in dict.fromkeys(scored)
            if name in dataset.manifest.splits
        },
        run.left_out_sets() or [[] for _ in corpora],
    )
    report_leaking_sets(corpora, leaks.sets, bool(paired))
    if is_new:
        corpus = Corpus(data, recipe.data, corpora, leaks, inputs.trains_on_data)
        tokenizer = choose_tokenizer(first, recipe, corpus)
        save_tokenizer(tokenizer, run.tokenizer)
        run.note(text_stats=asdict(measure_text(corpus, tokenizer)))
    return leaks, TextStats(**run.record()["text_stats"])

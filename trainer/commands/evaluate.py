"""Caption a split, print its scores, and write COCO results JSON."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import require_same
from paracap.data_shards.format.pictures import PictureFolder
from paracap.data_shards.inspection.html import require_free
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.data_shards.load.storage import parse_place
from paracap.data_shards.readers.formats.results import read_results
from paracap.data_shards.readers.reading import id_key
from paracap.data_shards.readers.splits import UNCAPTIONED
from paracap.trainer.artifacts.locations import CONFIG, data_of_run, find_model, run_of
from paracap.trainer.artifacts.trained_pictures import held_out_split
from paracap.trainer.commands.common import (
    Report,
    add_decoding,
    add_judge,
    add_models,
    add_scoring,
    decoding_options,
    scores_report,
    scoring_options,
)
from paracap.trainer.evaluation.candidates import caption_with_model, is_model, models_behind
from paracap.trainer.evaluation.output_files import (
    check_results_path,
    mark_results,
    require_writable,
)
from paracap.trainer.evaluation.references import with_image_ids

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models(parser)
    add_decoding(parser, n_best=False)
    parser.add_argument(
        "--data", type=parse_place, help="the shards (default: those that the run was trained on)"
    )
    parser.add_argument("--split", help="the split to caption (default: test, or else uncaptioned)")
    parser.add_argument(
        "--out",
        metavar="RESULTS",
        type=Path,
        help="the file for the captions (default: results-SPLIT.json in the model's run, or else "
        "in the working folder, with a number if other results have that name)",
    )
    parser.add_argument("--compile", action="store_true", help="decode through torch.compile")
    add_scoring(parser)
    add_judge(parser, "scores without references", "the extractor, if it is one")
    parser.add_argument(
        "--images", metavar="DIR", type=Path, help="the pictures, for --judge or --html"
    )
    group = parser.add_argument_group("an HTML report")
    group.add_argument(
        "--html", metavar="PAGE", type=Path, help="write a page with every image, caption and score"
    )
    group.add_argument(
        "--beside",
        metavar="OTHER",
        type=Path,
        help="also show the captions of this model or results file",
    )


def run(arguments: argparse.Namespace) -> Report:
    first = arguments.models[0]
    dataset, home = Dataset(arguments.data or data_of_run(first)), _results_folder(first)
    has_only_new = dataset.manifest.splits.keys() & {"test", UNCAPTIONED} == {UNCAPTIONED}
    arguments.split = arguments.split or (UNCAPTIONED if has_only_new else "test")
    from paracap.trainer.artifacts.model_folder import load_captioners, load_info

    folders = [find_model(path, "caption") for path in arguments.models]
    for folder in folders:
        require_same(load_info(folder).extractor, dataset.extractor, dataset.name)
    dataset.check_files([arguments.split])
    _check_outputs(arguments, home)
    pictures = PictureFolder(arguments.images) if arguments.images else None
    beside = models_behind([arguments.beside] if arguments.beside else [])
    split = held_out_split(dataset, arguments.split, [*arguments.models, *beside])
    other = _other_captions(arguments, dataset, split) if arguments.beside else None

    from paracap.trainer.evaluation.judging import choose_judge, judge_captions, judged_pictures
    from paracap.trainer.evaluation.report import System, write_report
    from paracap.trainer.evaluation.split_scores import (
        Captioned,
        caption_split,
        free_results_path,
        score_captioned,
        write_results,
    )
    from paracap.trainer.metrics.scoring import Scores
    from paracap.trainer.metrics.segmentation import warn_of_segmentation
    from paracap.trainer.models.compiler import require_compiler

    models = load_captioners(arguments.models, arguments.device)
    if arguments.compile:
        require_compiler(models[0].device.type, "--compile")
        for model in models:
            model.network.compile_parts()
    options = scoring_options(arguments)
    decoding = models[0].decoding.changed(**decoding_options(arguments))
    judge = choose_judge(arguments.judge, models, dataset.extractor, bool(pictures))
    if judge:
        vectors = judged_pictures(judge, split, dataset.extractor, pictures)

    def score(images: list[Captioned]) -> Scores:
        found = score_captioned(images, dataset, **options)
        judged = judge_captions(judge, [one.caption for one in images], vectors) if judge else {}
        return replace(found, values=found.values | judged)

    images = list(caption_split(models, split, range(len(split)), decoding))
    out = arguments.out or free_results_path(images, home, arguments.split)
    write_results(images, out)
    if arguments.out:
        whole = {id_key(sample.id) for sample in dataset.split(arguments.split).texts()}
        mark_results(out, whole - {id_key(image.id) for image in images})
    log.info(f"The captions of {len(images):,} {arguments.split} images are in {out}.")
    log.info(f"Decoding: {decoding.describe()}.")
    made, true = [image.caption for image in images], [image.references for image in images]
    warn_of_segmentation(made, true, arguments.by_character)
    scores = score(images)
    if arguments.html:
        systems = [System(" + ".join(map(str, arguments.models)), images, scores.values)]
        if other:
            theirs = [replace(image, caption=other[id_key(image.id)]) for image in images]
            systems.append(System(str(arguments.beside), theirs, score(theirs).values))
        title = f"{dataset.name}, {len(images):,} {arguments.split} images"
        write_report(arguments.html, title, systems, dataset, pictures, arguments.by_character)
        log.info(f"Wrote {arguments.html}.")
    if len(models) == 1:  # An ensemble's scores are no run's own.
        from paracap.trainer.training.records.evaluations import note_evaluation

        scored = dataset, arguments.split, len(images), decoding, scores.values
        is_partial = beside and len(split) < len(dataset.split(arguments.split))
        variants = ["by_word"] * (not arguments.by_character)
        variants += [f"{len(split)}_images"] * bool(is_partial)
        note_evaluation(folders[0], models[0], *scored, "-".join(variants))
    return scores_report(scores)


def _results_folder(model: Path) -> Path:
    """Choose where results go by default. They name test photos, and model folders get shared."""
    run = run_of(model) if model.is_dir() else None
    if run is None:
        return Path()
    return model if run == model.resolve() else run


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _check_outputs(arguments: argparse.Namespace, home: Path) -> None:
    if arguments.out:
        check_results_path(arguments.out)
    elif any((model / CONFIG).is_file() and _is_within(home, model) for model in arguments.models):
        raise UserError(
            "The working folder is the model's, and results do not belong in a folder that may "
            "be shared. Name a file elsewhere with --out."
        )
    else:
        require_writable(home / f"results-{arguments.split}.json", "--out")
    if arguments.html:
        require_writable(arguments.html, "--html")
        require_free(arguments.html, "evaluate")
        if arguments.out and arguments.out.resolve() == arguments.html.resolve():
            raise UserError(f"--out and --html both name {arguments.out}. Change one.")
    elif arguments.beside or (arguments.images and not arguments.judge):
        raise UserError("--beside is for the page of --html, and --images for that or --judge.")


def _other_captions(
    arguments: argparse.Namespace, dataset: Dataset, split: Split
) -> dict[str, str]:
    if is_model(arguments.beside):
        return caption_with_model(arguments.beside, dataset, split, arguments.device)
    captions = with_image_ids(read_results(arguments.beside), arguments.beside, split.texts())
    for sample in split.texts():
        if id_key(sample.id) not in captions:
            raise UserError(
                f"{arguments.beside} has no caption for image {sample.id}. Give --beside results "
                f"of the {arguments.split} split."
            )
    return captions

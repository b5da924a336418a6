"""Draw the regions that a model ties to each word of a caption."""

import argparse
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import restore_extractors
from paracap.data_shards.format.pictures import open_picture
from paracap.trainer.commands.common import Report, add_device
from paracap.trainer.commands.extractor_flags import add_extractor_copy
from paracap.trainer.evaluation.output_files import check_picture_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run, or a model folder")
    parser.add_argument("photo", metavar="PHOTO", type=Path, help="the photo to explain")
    parser.add_argument(
        "--out", metavar="PICTURE", type=Path, required=True, help="the .png, .jpg or .pdf to write"
    )
    parser.add_argument("--caption", help="the caption to explain (default: the model's own)")
    add_extractor_copy(parser)
    add_device(parser)


def run(arguments: argparse.Namespace) -> Report:
    if arguments.out.resolve() == arguments.photo.resolve():
        raise UserError(f"--out is the photo itself, {arguments.photo}. Choose another.")
    check_picture_path(arguments.out, "--out")
    from paracap.trainer.evaluation.aligner import Aligner
    from paracap.trainer.evaluation.masks import best_regions, draw_words, save_picture
    from paracap.trainer.inference.generation import from_regions

    aligner, photo = Aligner.load(arguments.model, arguments.device), open_picture(arguments.photo)
    model = aligner.model
    (extractor,) = restore_extractors(
        [model.extractor], str(model.device), arguments.extractor, arguments.weights
    )
    (regions,) = extractor.extract([extractor.prepare(photo)])
    caption = arguments.caption
    if caption is None:
        caption = next(from_regions([model], [[regions]], model.decoding))[0].text
    words, weights = aligner.by_word(regions, caption)
    title = f"Regions by {aligner.method}"
    save_picture(
        draw_words(photo, regions.unit_boxes(photo.size), words, weights, title), arguments.out
    )
    rows = [
        {"word": word, "boxes": regions.boxes[best].tolist(), "weights": shares.tolist()}
        for word, (best, shares) in zip(words, map(best_regions, weights), strict=True)
    ]
    document = {"caption": caption, "method": aligner.method, "words": rows}
    return Report(document, f"{caption}\n{title} are in {arguments.out}.")
